# SPDX-License-Identifier: Apache-2.0
"""XCP-ng pools: a neutron port for each NIC on a network that neutron offers.

One daemon, on another machine, has an SSH link and a reconciler for each
member. docs/architecture.md follows one event.
"""

# SPDX-License-Identifier: Apache-2.0
"""Neutron's API: the client, its credentials, and a port's bindings."""

# SPDX-License-Identifier: Apache-2.0
"""Neutron's ports in a XAPI pool that has no nova to look after them."""

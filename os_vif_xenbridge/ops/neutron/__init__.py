# SPDX-License-Identifier: Apache-2.0
"""The client of neutron's API."""

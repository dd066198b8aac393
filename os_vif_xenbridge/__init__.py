# SPDX-License-Identifier: Apache-2.0
"""One stable neutron port for each Xen guest NIC.

docs/api.md lists the public names; all the rest is private.
"""

from os_vif_xenbridge.model.naming import interim_bridge_name

__all__ = ["interim_bridge_name"]

# SPDX-License-Identifier: Apache-2.0
"""One hypervisor. This is the only package that imports a back end."""

from os_vif_xenbridge.host.host import Host
from os_vif_xenbridge.linux.netlink import LinkEvents

__all__ = ["Host", "LinkEvents"]

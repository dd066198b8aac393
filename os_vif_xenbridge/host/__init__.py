# SPDX-License-Identifier: Apache-2.0
"""One hypervisor. This is the only package that imports a back end."""

from os_vif_xenbridge.host.gates import DAEMON_SOCKET
from os_vif_xenbridge.host.host import Host
from os_vif_xenbridge.linux.firewall import CHAIN
from os_vif_xenbridge.linux.netlink import LinkEvents, RuleEvents

__all__ = ["CHAIN", "DAEMON_SOCKET", "Host", "LinkEvents", "RuleEvents"]

# SPDX-License-Identifier: Apache-2.0
"""Tell the network that a port's guest is on this host now."""

from __future__ import annotations

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import Kind


def announce(host: Host, port_id: str) -> None:
    """Send a RARP from the port's MAC address, as if its guest had.

    Call it only where the guest runs: the network then sends its frames here.
    """
    port_id = naming.normalise_port_id(port_id)
    # A Linux bridge host has no OVSDB to ask.
    wiring = host.recorded(port_id, Kind.LINUX_BRIDGE)
    if wiring is None:
        raise exceptions.ConflictError(
            f"port {port_id} cannot be announced: it is not plugged here"
        )
    host.announce(wiring)

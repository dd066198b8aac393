# SPDX-License-Identifier: Apache-2.0
"""Has neutron wired a port on this host, and is its firewall in place?

The port's status cannot tell, since it is that of the host with the binding.
"""

from __future__ import annotations

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import Part
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import Nic, Sender
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ops.neutron.client import NeutronPort

_MAX_PAUSE = 0.05


def is_bound_by_ovn(nic: Nic) -> bool:
    has_no_tag = nic.uplink and nic.uplink.needs_no_tag
    return bool(has_no_tag and not nic.wiring.is_trunk)


def is_open(host: Host, wiring: Wiring) -> bool:
    """Return True if frames pass. On a Linux bridge they do from the start."""
    if not wiring.needs_ovs:
        return True
    nic = _read(host, wiring)
    return bool(nic.uplink and nic.uplink.is_wired) and (
        is_bound_by_ovn(nic) or _passes(host, wiring)
    )


def _is_filtered(host: Host, wiring: Wiring, port: NeutronPort) -> bool:
    """The OVS agent opens a port first, and then gives it its firewall."""
    return (
        not (port.has_port_security and wiring.needs_ovs)
        or is_bound_by_ovn(_read(host, wiring))
        or host.has_firewall(wiring)
    )


def wait(host: Host, wiring: Wiring, port: NeutronPort) -> None:
    seconds = host.settings.timeout
    for _ in Deadline.after(seconds).polling(_MAX_PAUSE):
        if is_open(host, wiring) and _is_filtered(host, wiring, port):
            return
    raise exceptions.TimedOutError(
        f"neutron has not wired and filtered port {port.id} in {seconds:g} s: "
        "see its agent's log"
    )


def _read(host: Host, wiring: Wiring) -> Nic:
    return host.read_nic(Nic(wiring), without=[Part.LINUX])


def _passes(host: Host, wiring: Wiring) -> bool:
    sender = Sender(wiring.mac)
    trace = host.trace(wiring.integration_bridge, wiring.uplink, sender)
    return trace.is_forwarded

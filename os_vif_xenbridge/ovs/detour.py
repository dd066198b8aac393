# SPDX-License-Identifier: Apache-2.0
"""The flows that send an absent guest's frames to the network. No I/O.

Neutron's openvswitch firewall delivers a frame locally whenever its receiver
is wired on this host, and a moving guest is wired on two. These flows come
after the sender's firewall, and lead only to the agent's other bridges. So no
frame passes unfiltered, whatever becomes of the port.
"""

from __future__ import annotations

from collections.abc import Iterable

from os_vif_xenbridge.model.wiring import DEAD_VLAN, Wiring
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot

# The agent's tables, in neutron_lib.plugins.ml2.ovs_constants.
_TRANSIENT = 60
_ACCEPT_OR_INGRESS = 73
_BASE_INGRESS = 81
_ACCEPTED_EGRESS_NORMAL = 94
_TO_PHYSICAL_BRIDGE, _TO_TUNNELS = "int-", "patch-tun"
_MARGIN = 2


def cookie(port_id: str) -> str:
    return "0x7862" + port_id.replace("-", "")[:12]


def flows(
    wiring: Wiring, seconds: int, has_left: bool, snapshot: OvsSnapshot
) -> list[str]:
    uplink = snapshot.port(wiring.uplink)
    exits = {
        port.name: port.ofport
        for port in snapshot.ports_on(wiring.integration_bridge)
        if port.type == "patch"
        and port.is_live
        and port.name.startswith((_TO_PHYSICAL_BRIDGE, _TO_TUNNELS))
    }
    if not (uplink and uplink.tag and exits) or uplink.tag == DEAD_VLAN:
        return []
    # We learn too late where a pool's VM runs, so its frames go both ways.
    also_to = uplink.ofport if wiring.waiting_bridge else None
    rules = _from_local_ports(uplink.tag, also_to)
    if has_left and (tunnels := exits.get(_TO_TUNNELS)):
        # With l2_population, other hosts send here until neutron tells them.
        rules.append(
            f"table={_TRANSIENT},priority=91,in_port={tunnels},"
            f"dl_vlan={uplink.tag},actions=in_port"
        )
    start = f"cookie={cookie(wiring.port_id)},dl_dst={wiring.mac},hard_timeout"
    # Without this one, the others would deliver a frame past the receiver's
    # firewall. So it is added first, and expires last.
    first = (
        f"{start}={seconds + _MARGIN},{_to_exits(uplink.tag, exits.values())}"
    )
    return [first, *(f"{start}={seconds},{rule}" for rule in rules)]


def _to_exits(vlan: int, exits: Iterable[int | None]) -> str:
    # Each of those bridges drops the VLANs that are not its own.
    outputs = ",".join(f"output:{ofport}" for ofport in exits)
    return (
        f"table={_ACCEPTED_EGRESS_NORMAL},reg6={vlan},priority=13,"
        f"actions=mod_vlan_vid:{vlan},{outputs}"
    )


def _from_local_ports(vlan: int, also_to: int | None) -> list[str]:
    accepted = f"table={_ACCEPT_OR_INGRESS},reg6={vlan}"
    onward = f"resubmit(,{_ACCEPTED_EGRESS_NORMAL})"
    if also_to:
        onward = (
            f"clone({onward}),set_field:{also_to}->reg5,"
            f"resubmit(,{_BASE_INGRESS})"
        )
    # As for any other host, so that the sender's firewall lets replies in.
    commit = f"ct_state=+new-est,actions=ct(commit,zone={vlan}),{onward}"
    return [
        f"{accepted},priority=102,ip,{commit}",
        f"{accepted},priority=102,ipv6,{commit}",
        f"{accepted},priority=101,actions={onward}",
    ]

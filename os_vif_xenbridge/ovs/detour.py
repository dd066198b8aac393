# SPDX-License-Identifier: Apache-2.0
"""The flows that send an absent guest's frames to the network. No I/O.

Neutron's openvswitch firewall delivers a frame locally whenever its receiver
is wired on this host, and a moving guest is wired on two. These flows come
after the sender's firewall, and lead only to the agent's other bridges. So no
frame passes unfiltered, whatever becomes of the port. Each flow is safe
without the others, since they are added and deleted one by one.
"""

from __future__ import annotations

from os_vif_xenbridge.model.proof import FilteredPort
from os_vif_xenbridge.model.wiring import DEAD_VLAN, Wiring
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot

# The agent's tables, in neutron_lib.plugins.ml2.ovs_constants.
_TRANSIENT = 60
_ACCEPT_OR_INGRESS = 73
_BASE_INGRESS = 81
_ACCEPTED_EGRESS_NORMAL = 94
_TO_PHYSICAL_BRIDGE, _TO_TUNNELS = "int-", "patch-tun"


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
    # Each of those bridges drops the VLANs that are not its own.
    outputs = ",".join(f"output:{ofport}" for ofport in exits.values())
    away = f"mod_vlan_vid:{uplink.tag},{outputs}"
    # We learn too late where a pool's VM runs, so its frames go both ways.
    also_to = uplink.ofport if wiring.waiting_bridge else None
    rules = _from_local_ports(uplink.tag, away, also_to)
    if has_left and (tunnels := exits.get(_TO_TUNNELS)):
        # With l2_population, other hosts send here until neutron tells them.
        rules.append(
            f"table={_TRANSIENT},priority=91,in_port={tunnels},"
            f"dl_vlan={uplink.tag},actions=in_port"
        )
    start = f"cookie={cookie(wiring.port_id)},dl_dst={wiring.mac}"
    return [f"{start},hard_timeout={seconds},{rule}" for rule in rules]


def trace(port: FilteredPort) -> tuple[str, ...]:
    """Return a request whose reply has the cookie while a detour is there."""
    frame = f"in_port=LOCAL,reg6={port.tag},dl_dst={port.mac}"
    action = f"resubmit(,{_ACCEPT_OR_INGRESS})"
    return "ofproto/trace-packet-out", port.bridge, frame, action


def _from_local_ports(vlan: int, away: str, also_to: int | None) -> list[str]:
    accepted, onward = f"table={_ACCEPT_OR_INGRESS},reg6={vlan}", away
    if also_to:
        onward = (
            f"clone({away}),set_field:{also_to}->reg5,"
            f"resubmit(,{_BASE_INGRESS})"
        )
    # As for any other host, so that the sender's firewall lets replies in.
    commit = f"ct_state=+new-est,actions=ct(commit,zone={vlan}),{onward}"
    direct = f"table={_ACCEPTED_EGRESS_NORMAL},reg6={vlan}"
    return [
        f"{direct},priority=13,actions={away}",
        f"{accepted},priority=102,ip,{commit}",
        f"{accepted},priority=102,ipv6,{commit}",
        f"{accepted},priority=101,actions={onward}",
    ]

# SPDX-License-Identifier: Apache-2.0
"""The flows that send an absent guest's frames to the network. No I/O.

Neutron's openvswitch firewall delivers a frame locally whenever its receiver
is wired on this host, and a moving guest is wired on two. These flows come
after the sender's firewall, and lead only to the agent's other bridges. So no
frame passes unfiltered, whatever becomes of the port.
"""

from __future__ import annotations

from os_vif_xenbridge.model.wiring import DEAD_VLAN, Wiring
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot

# The agent's tables, in neutron_lib.plugins.ml2.ovs_constants.
_ACCEPT_OR_INGRESS = 73
_ACCEPTED_EGRESS_NORMAL = 94
_TO_PHYSICAL_BRIDGE, _TO_TUNNELS = "int-", "patch-tun"


def cookie(port_id: str) -> str:
    return "0x7862" + port_id.replace("-", "")[:12]


def flows(wiring: Wiring, seconds: int, snapshot: OvsSnapshot) -> list[str]:
    uplink = snapshot.port(wiring.uplink)
    # Each of those bridges drops the VLANs that are not its own.
    outputs = ",".join(
        f"output:{port.ofport}"
        for port in snapshot.ports_on(wiring.integration_bridge)
        if port.type == "patch"
        and port.is_live
        and port.name.startswith((_TO_PHYSICAL_BRIDGE, _TO_TUNNELS))
    )
    if not (uplink and outputs) or uplink.tag in (None, DEAD_VLAN):
        return []
    vlan, onward = uplink.tag, f"resubmit(,{_ACCEPTED_EGRESS_NORMAL})"
    # As for any other host, so that the sender's firewall lets replies in.
    commit = f"ct_state=+new-est,actions=ct(commit,zone={vlan}),{onward}"
    rules = (
        f"table={_ACCEPT_OR_INGRESS},priority=102,ip,{commit}",
        f"table={_ACCEPT_OR_INGRESS},priority=102,ipv6,{commit}",
        f"table={_ACCEPT_OR_INGRESS},priority=101,actions={onward}",
        f"table={_ACCEPTED_EGRESS_NORMAL},priority=13,"
        f"actions=mod_vlan_vid:{vlan},{outputs}",
    )
    start = f"cookie={cookie(wiring.port_id)},hard_timeout={seconds}"
    return [f"{start},reg6={vlan},dl_dst={wiring.mac},{r}" for r in rules]

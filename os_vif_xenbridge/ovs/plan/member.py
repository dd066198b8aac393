# SPDX-License-Identifier: Apache-2.0
"""Plan the bridges that all ports of a pool member share. No I/O.

    br-int == br-xb<n> == br-xbl == XAPI's bridge

A reset of Open vSwitch turns each bridge into a plain switch. The agent's
local VLAN numbers would then reach the physical network. So the ports of
br-xbl are on different VLANs, and only its flows join them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.pool import PhysicalLink
from os_vif_xenbridge.model.wiring import DEAD_VLAN, DEFAULT_BRIDGE
from os_vif_xenbridge.ovs.plan import gate
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import (
    ON_DEAD_VLAN,
    Bridge,
    OvsSnapshot,
    Port,
)

LINK_BRIDGE = "br-xbl"


def plan(links: Sequence[PhysicalLink], snapshot: OvsSnapshot) -> Plan:
    changes, datapaths, possible = Plan(), {}, []
    for link in links:
        if physical := snapshot.bridge(link.xapi_bridge):
            possible.append(link)
            for name in DEFAULT_BRIDGE, LINK_BRIDGE, link.bridge:
                datapaths[name] = physical.datapath_type
        else:
            changes.note(
                Code.MISSING,
                f"the bridge of physical network {link.physnet}",
                "present",
                "missing",
                "plug the member's PIF on that network",
            )
    for name, datapath in datapaths.items():
        _ensure_bridge(name, datapath, snapshot, changes)
    for link in possible:
        _ensure_ports(link, snapshot, changes)
    return changes


def flows(links: Sequence[PhysicalLink], snapshot: OvsSnapshot) -> list[str]:
    """Return those that join the links' ports on `LINK_BRIDGE`."""
    found = []
    for link in links:
        inner, outer = (snapshot.port(_name(link, end)) for end in "bc")
        if inner and outer and inner.is_live and outer.is_live:
            found += [
                f"in_port={source.ofport},actions=output:{target.ofport}"
                for source, target in ((inner, outer), (outer, inner))
            ]
    return found


def _ensure_bridge(
    name: str, datapath: str, snapshot: OvsSnapshot, changes: Plan
) -> None:
    ids = {gate.MEMBER_KEY: "true"}
    if found := snapshot.bridge(name):
        return changes.adjust(found, ids, fail_mode="secure")
    changes.add(
        Bridge(
            name=name,
            datapath_type=datapath,
            fail_mode="secure",
            external_ids=ids,
        )
    )
    changes.add(Port(name=name, bridge=name, type="internal", **ON_DEAD_VLAN))


def _ensure_ports(
    link: PhysicalLink, snapshot: OvsSnapshot, changes: Plan
) -> None:
    # An empty list would mean every VLAN.
    trunks = link.vlans or (DEAD_VLAN,)
    ends: dict[str, dict[str, Any]] = {
        "ab": {"bridge": link.bridge},
        "ba": {"bridge": LINK_BRIDGE, "tag": 2 * link.number + 1},
        "cd": {"bridge": LINK_BRIDGE, "tag": 2 * link.number + 2},
        "dc": {"bridge": link.xapi_bridge, "trunks": trunks},
    }
    for pair, settings in ends.items():
        name, peer = (_name(link, end) for end in pair)
        settings |= {"type": "patch", "options": {"peer": peer}}
        if (found := snapshot.port(name)) is None:
            changes.add(Port(name=name, **settings))
        elif found.bridge != settings["bridge"]:
            # A patch port that moves has no peer. The next plan adds it.
            changes.remove(found, f"on {found.bridge}")
        else:
            changes.adjust(found, {}, **settings)


def _name(link: PhysicalLink, end: str) -> str:
    return f"xbp{link.number}{end}"

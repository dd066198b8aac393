# SPDX-License-Identifier: Apache-2.0
"""Plan the changes that give a NIC its wiring in OVSDB. No I/O.

Plug, check, repair and dry run all act on this one plan.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
import dataclasses
from typing import Any

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.wiring import (
    DEFAULT_BRIDGE,
    Kind,
    LinkType,
    Wiring,
)
from os_vif_xenbridge.ovs.plan import (
    conflicts,
    gate,
    guest_ports,
    ownership,
    trunks,
)
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import (
    ALL_VLANS,
    ON_DEAD_VLAN,
    ON_EVERY_VLAN,
    UNTAGGED,
    Bridge,
    FrozenSnapshot,
    OvsSnapshot,
    Port,
    Record,
)

_IFINDEX = "xenbridge-ifindex"
# Without it the bridge drops STP, LACP, 802.1X, LLDP and CDP frames.
_FORWARD_BPDU = {"forward-bpdu": "true"}
# OVSDB has no ranges, and neutron's agent needs 30 ms and 300 kB to load a
# bridge that lists every VLAN.
_MAX_BRIDGES_FOR_ALL_VLANS = 100


@dataclasses.dataclass(frozen=True)
class Context:
    """What the planner needs to know of the host, beyond OVSDB."""

    ifindexes: Mapping[str, int]
    """The ifindex of each existing device of `devices_we_make`."""
    local_port_is_blocked: bool
    """A foreign device has the interim bridge's name."""
    under_xapi: bool
    now: int
    unused: Collection[str] = ()
    """The ports of the interim bridge that have an ofport but no guest.

    Needed only while the bridge is marked for another instance.
    """
    stale: Collection[str] = ()
    """The rows whose names have passed to another guest's devices."""


def plan(wiring: Wiring, context: Context, snapshot: OvsSnapshot) -> Plan:
    return _Planner(wiring, context, snapshot).run()


def reset_flows(wiring: Wiring, snapshot: OvsSnapshot) -> Plan:
    """Set the wrong fail mode, so that the next plug changes it back.

    Each change of the fail mode makes ovs-vswitchd reset the bridge's flows.
    """
    reset = Plan()
    bridge = snapshot.bridge(wiring.interim_bridge)
    if bridge and bridge.owner == wiring.port_id:
        reset.adjust(bridge, {}, fail_mode="secure")
    return reset


def relevant_rows(wiring: Wiring, snapshot: OvsSnapshot) -> FrozenSnapshot:
    """Copy the few rows on which a plan for this wiring depends."""
    names = [*ownership.link_names(wiring.port_id), wiring.uplink]
    names += wiring.interim_bridge, wiring.vif_name
    rows = [
        *snapshot.owned_by(wiring.port_id),
        *filter(None, map(snapshot.port, names)),
        *snapshot.carriers(wiring.iface_id),
        *snapshot.attached_to(wiring.mac),
    ]
    bridges = {
        wiring.interim_bridge,
        wiring.integration_bridge,
        DEFAULT_BRIDGE,
    }
    bridges |= {r.bridge if isinstance(r, Port) else r.name for r in rows}
    for name in bridges:
        rows += filter(None, [snapshot.bridge(name)])
        if name == wiring.interim_bridge or naming.is_trunk_bridge(name):
            rows += *snapshot.ports_on(name), *trunks.far_ends(name, snapshot)
    return FrozenSnapshot(rows, snapshot.bridge_count, snapshot.ovn_bridge)


class _Planner:
    def __init__(
        self, wiring: Wiring, context: Context, snapshot: OvsSnapshot
    ) -> None:
        self.wiring = wiring
        self.context = context
        self.snapshot = snapshot
        self.plan = Plan()
        self.mark = {marks.KEY: marks.encode(wiring)}
        self.marked = ownership.marked_records(wiring.port_id, snapshot)
        self.interim = snapshot.bridge(wiring.interim_bridge)
        self.local = snapshot.port(wiring.interim_bridge)
        self.inner = snapshot.port(wiring.inner_end)
        self.uplink = snapshot.port(wiring.uplink)
        self.gate = wiring.gate or gate.of_row(self.inner)
        self.ifindexes = {
            name: {_IFINDEX: str(index)}
            for name, index in context.ifindexes.items()
        }

    def run(self) -> Plan:
        check = conflicts.Conflicts(self.wiring, self.snapshot, self.plan)
        datapath = check.datapath()
        check.names_in_use(
            bool(self.marked), self.context.local_port_is_blocked
        )
        self._former_instance(check)
        if self.plan.differences:
            return self.plan
        self._wire(datapath)
        first = Plan()
        self._drop_rows_of_replaced_devices(first)
        if not first.changes:
            self._drop_link_to_recreate(first)
        # Nothing is dropped for a plug that is going to be refused.
        is_repairable = all(
            each.is_repairable for each in self.plan.differences
        )
        return first if first.changes and is_repairable else self.plan

    def _wire(self, datapath: str) -> None:
        self._trunk_bridge(datapath)
        guests: list[Port] = []
        if self.wiring.kind is Kind.OVS:
            self._interim_bridge(datapath)
            self._local_port()
            self._inner_end()
            guests = guest_ports.GuestPorts(
                self.wiring,
                self.snapshot,
                self.plan,
                self.ifindexes,
                self.context.stale,
            ).settle_all()
        self._uplink()
        self._leftovers({guest.name for guest in guests})
        check = conflicts.Conflicts(self.wiring, self.snapshot, self.plan)
        check.other_carriers(guests)
        self._await_ofports()

    def _former_instance(self, check: conflicts.Conflicts) -> None:
        wiring = self.wiring
        mark = ownership.recorded(wiring.port_id, self.snapshot) or ""
        if holder := marks.former_instance(mark, wiring):
            rows = ownership.guest_devices(wiring.port_id, self.snapshot)
            running = [
                row.name
                for row in rows
                if row.is_live
                and row.name not in (*self.context.unused, *self.context.stale)
                # The earlier plug may simply have named the wrong instance.
                and wiring.instance_id not in row.external_ids.values()
            ]
            check.other_instance(holder, running)

    def _drop_link_to_recreate(self, plan: Plan) -> None:
        """Remove a port that must be recreated. The next plan adds it.

        A patch port that leaves one bridge and joins another in a single
        reconfiguration has no usable peer.
        """
        uplink, inner = self.uplink, self.inner
        # A patch becomes a veth in place, so that neutron notices nothing.
        types = ("patch", self._link_to("")["type"])
        if uplink and (
            uplink.bridge != self.wiring.integration_bridge
            or uplink.type not in types
        ):
            # Neutron must see a new port, and its old tag must not travel.
            kind = uplink.type or "system"
            plan.remove(uplink, f"a {kind} port on {uplink.bridge}")
        elif inner and inner.bridge != self.wiring.interim_bridge:
            plan.remove(inner, f"on {inner.bridge}")
        elif uplink and (old := self._outdated_mac(uplink)):
            # Neutron's agent reads attached-mac only from a new port.
            plan.remove(uplink, f"wired for MAC address {old}")

    def _outdated_mac(self, uplink: Port) -> str:
        """Return the port's old address, unless a guest has the new one."""
        wiring = self.wiring
        before = marks.decode_if_whole(uplink.mark) if uplink.owner else None
        if (
            wiring.kind is not Kind.OVS
            or not before
            or before.mac == wiring.mac
        ):
            return ""
        rows = ownership.guest_devices(wiring.port_id, self.snapshot)
        if any(r.is_live and r.attached_mac in ("", wiring.mac) for r in rows):
            return ""
        return before.mac

    def _drop_rows_of_replaced_devices(self, plan: Plan) -> None:
        """Remove the row of a device that was recreated.

        ovs-vswitchd can keep the ofport, and go on using the old device. It
        knows ports by name, so only the next plan adds the new row.
        """
        for name, ids in self.ifindexes.items():
            port = self.snapshot.port(name)
            held = port and port.external_ids.get(_IFINDEX)
            if port and held not in (None, ids[_IFINDEX]):
                plan.remove(port, f"left from ifindex {held}")

    def _trunk_bridge(self, datapath: str) -> None:
        # Create it with the uplink, because neutron deletes an empty one.
        name = self.wiring.integration_bridge
        if self.wiring.is_trunk and self.snapshot.bridge(name) is None:
            self.plan.add(
                Bridge(
                    name=name, datapath_type=datapath, external_ids=self.mark
                )
            )
            self.plan.add(Port(name=name, bridge=name, type="internal"))

    def _interim_bridge(self, datapath: str) -> None:
        flood_vlans = self._flood_vlans()
        found = self.interim
        if found is None:
            address = naming.local_port_mac(self.wiring.port_id)
            self.plan.add(
                Bridge(
                    name=self.wiring.interim_bridge,
                    datapath_type=datapath,
                    fail_mode="standalone",
                    flood_vlans=flood_vlans,
                    other_config={"hwaddr": address, **_FORWARD_BPDU},
                    external_ids=self.mark | self._since(None),
                )
            )
            return
        wanted: dict[str, Any] = {"flood_vlans": flood_vlans}
        if found.datapath != datapath:
            wanted["datapath_type"] = datapath
        if found.fail_mode == "secure":
            wanted["fail_mode"] = "standalone"
        wanted["other_config"] = {**found.other_config, **_FORWARD_BPDU}
        ids = self.mark | self._since(found)
        harmless = ["other_config"]
        if found.flood_vlans and not self._receives_mirror():
            harmless.append("flood_vlans")
        self.plan.adjust(found, ids, harmless, **wanted)

    def _flood_vlans(self) -> tuple[int, ...]:
        """Return the VLANs on which the interim bridge learns no address.

        It would not deliver a frame for an address that it had learned from
        the network: the guest's own after a migration, or any in a mirror.
        """
        is_all = (
            self.snapshot.bridge_count < _MAX_BRIDGES_FOR_ALL_VLANS
            or self._receives_mirror()
            or (self.interim and self.interim.flood_vlans == ALL_VLANS)
        )
        return ALL_VLANS if is_all else UNTAGGED

    def _receives_mirror(self) -> bool:
        return bool(self.uplink and self.uplink.is_mirror_output)

    def _local_port(self) -> None:
        # On the dead VLAN, the host and the guest cannot exchange frames
        # through it, even if it is up.
        self._ensure_port(
            self.local,
            self.wiring.interim_bridge,
            {},
            bridge=self.wiring.interim_bridge,
            type="internal",
            mtu_request=self.wiring.mtu,
            **ON_DEAD_VLAN,
        )

    def _inner_end(self) -> None:
        self._ensure_port(
            self.inner,
            self.wiring.inner_end,
            self.mark,
            bridge=self.wiring.interim_bridge,
            **self._link_to(self.wiring.uplink),
            **gate.settings(self.gate),
        )

    def _uplink(self) -> None:
        wiring, found = self.wiring, self.uplink
        wanted = {
            "bridge": wiring.integration_bridge,
            **self._link_to(wiring.inner_end),
        }
        ids = self._uplink_ids() | self._since(found)
        # On a trunk, neutron isolates the br-int end of its own patch pair.
        if found is None and wiring.isolate and not wiring.is_trunk:
            wanted.update(ON_DEAD_VLAN)
        elif found and found.hides_from_mirror:
            wanted.update(ON_EVERY_VLAN)
        if self._awaits_agent():
            wanted["other_config"] = gate.PENDING
        self._ensure_port(found, wiring.uplink, ids, **wanted)

    def _awaits_agent(self) -> bool:
        if self.uplink is None:
            bridge = self.wiring.integration_bridge
            return gate.manager(bridge, self.snapshot) is Manager.AGENT
        return self.inner is not None and gate.outdates_agents_work(
            self.gate, self.inner, self.uplink
        )

    def _since(self, found: Record | None) -> dict[str, str]:
        """Return a new timestamp for a new row or a new instance."""
        if found and not marks.former_instance(found.mark, self.wiring):
            return {}
        return {marks.SINCE_KEY: str(self.context.now)}

    def _uplink_ids(self) -> dict[str, str]:
        ids = {
            "iface-id": self.wiring.iface_id,
            "iface-status": "active",
            "attached-mac": self.wiring.mac,
            "vm-uuid": self.wiring.instance_id,
            **self.mark,
        }
        if self.wiring.is_trunk:
            # Neutron finds the trunk to clean up by this, once we are gone.
            ids["bridge_name"] = self.wiring.integration_bridge
        if self.context.under_xapi:
            # Without it, stock ovs-xapi-sync strips the iface-id.
            ids["xs-vif-uuid"] = self.wiring.iface_id
        return ids

    def _link_to(self, peer: str) -> dict[str, Any]:
        wiring = self.wiring
        if wiring.kind is Kind.OVS and (wiring.link_type is LinkType.PATCH):
            return {"type": "patch", "options": {"peer": peer}}
        return {"type": "", "options": {}}

    def _ensure_port(
        self,
        found: Port | None,
        name: str,
        ids: dict[str, str],
        **settings: Any,
    ) -> None:
        ids = ids | self.ifindexes.get(name, {})
        if found:
            self.plan.adjust(found, ids, **settings)
        else:
            self.plan.add(Port(name=name, external_ids=ids, **settings))

    def _leftovers(self, guests: set[str]) -> None:
        """Remove or update the rows that an earlier plug marked."""
        wiring = self.wiring
        handled = {wiring.interim_bridge, wiring.inner_end, wiring.uplink}
        for record in self.marked:
            if record.name in handled:
                continue
            is_old_trunk = record.name != wiring.integration_bridge and (
                trunks.is_spare(record.name, handled | guests, self.snapshot)
            )
            if is_old_trunk or isinstance(record, Port):
                self._remove_leftover(record, handled | guests)
            else:
                self.plan.adjust(record, self.mark)

    def _remove_leftover(self, record: Record, leaving: set[str]) -> None:
        # A bridge's ports would go with it, but an undo must know of them.
        ports = self.snapshot.ports_on(record.name)
        for old in (
            *trunks.far_ends(record.name, self.snapshot),
            *(p for p in ports if p.name not in leaving and p != record),
            record,
        ):
            self.plan.remove(old, "left by an earlier plug", is_minor=True)

    def _await_ofports(self) -> None:
        needed = [self.local, self.inner, self.uplink]
        if self.wiring.makes_tap:
            needed.append(self.snapshot.port(self.wiring.vif_name))
        for port in needed:
            if port and not port.is_live:
                found = f"none ({port.error})" if port.error else "none"
                self.plan.note(Code.NO_OFPORT, port.label, "an ofport", found)


def devices_we_make(wiring: Wiring) -> list[str]:
    """Return the ports whose devices come from the Linux back end."""
    if wiring.kind is Kind.HYBRID:
        return [wiring.uplink]
    is_veth = wiring.link_type is LinkType.VETH
    link = [wiring.inner_end, wiring.uplink] if is_veth else []
    return [*link, wiring.vif_name] if wiring.makes_tap else link

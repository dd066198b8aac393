# SPDX-License-Identifier: Apache-2.0
"""Find what prevents a plug, and what the operator can do. No I/O."""

from __future__ import annotations

from os_vif_xenbridge.model import differences, naming
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE, Kind, Wiring
from os_vif_xenbridge.ovs.plan import claims, gate, ownership, trunks
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port


class Conflicts:
    """The checks. Each adds what it finds to the plan."""

    def __init__(
        self, wiring: Wiring, snapshot: OvsSnapshot, plan: Plan
    ) -> None:
        self.wiring = wiring
        self.snapshot = snapshot
        self.plan = plan
        self.interim = snapshot.bridge(wiring.interim_bridge)
        self.uplink = snapshot.port(wiring.uplink)

    def datapath(self) -> str:
        """Return the integration bridge's datapath, which ours must share."""
        wiring = self.wiring
        shared = self.snapshot.bridge(wiring.integration_bridge)
        if shared is None and wiring.is_trunk:
            shared = self.snapshot.bridge(DEFAULT_BRIDGE)
            if shared is None:
                return wiring.datapath_type or "system"
        if shared is None:
            manager = gate.manager(wiring.integration_bridge, self.snapshot)
            program = manager or Manager.AGENT
            self.plan.note(
                Code.NO_INTEGRATION_BRIDGE,
                f"integration bridge {wiring.integration_bridge}",
                "present",
                "missing",
                f"start {program.value}, which creates it",
            )
            return ""
        if shared.owner and not wiring.is_trunk:
            self.plan.note(
                Code.NO_INTEGRATION_BRIDGE,
                shared.label,
                "an integration bridge",
                f"the interim bridge of port {shared.owner}",
                "name br-int or a trunk's bridge as the network's bridge",
            )
        elif wiring.datapath_type not in ("", shared.datapath):
            self.plan.note(
                Code.DATAPATH,
                shared.label,
                f"datapath type {wiring.datapath_type}",
                shared.datapath,
                "make neutron's datapath_type match the bridge's",
            )
        return shared.datapath

    def names_in_use(self, has_marks: bool, is_blocked: bool) -> None:
        wiring = self.wiring
        if wiring.kind is Kind.HYBRID:
            self._hybrid_clash()
            return
        for record in (
            self.interim,
            self.snapshot.port(wiring.inner_end),
            self.uplink,
        ):
            if record and not ownership.is_ours(
                record, wiring.port_id, has_marks
            ):
                self.name_held(record.label, record.owner)
        # The userspace datapath would use a foreign tap as the local device.
        if self.interim is None and (
            is_blocked or self.snapshot.port(wiring.interim_bridge)
        ):
            self.name_held(f"device {wiring.interim_bridge}", None)

    def _hybrid_clash(self) -> None:
        wiring, uplink = self.wiring, self.uplink
        if self.interim and self.interim.owner == wiring.port_id:
            self.plan.note(
                Code.WRONG_TYPE,
                self.interim.label,
                "a Linux bridge",
                "an OVS bridge",
                "unplug the port before plugging it as hybrid",
            )
        if uplink and (uplink.owner or uplink.iface_id) not in (
            None,  # The device is ours, or the Linux back end had refused.
            wiring.port_id,
            wiring.iface_id,
        ):
            self.name_held(uplink.label, uplink.owner or uplink.iface_id)

    def name_held(self, subject: str, holder: str | None) -> None:
        if holder:
            found = f"held by port {holder}"
            remedy = "the two ids begin alike: use another port"
        else:
            found = "held by something that is not ours"
            remedy = "rename or remove that"
        wanted = f"free for port {self.wiring.port_id}"
        self.plan.note(Code.NAME_TAKEN, subject, wanted, found, remedy)

    def strays(self, found: claims.Claims) -> None:
        wiring = self.wiring
        if found.doubtful:
            self.plan.note(
                Code.AMBIGUOUS_DEVICE,
                f"port {wiring.port_id}",
                f"one NIC with address {wiring.mac} that is surely its own",
                ", ".join(row.name for row in found.doubtful) + " in doubt",
                "run 'ovs-vsctl set Interface DEVICE external_ids:iface-id="
                f"{wiring.iface_id}' for each device that is, and plug again",
            )
        for row in found.sure:
            # Nova and libvirt write these, unless XAPI has put its own there.
            ids = row.external_ids
            holder = ids.get("vm-uuid", ids.get("vm-id", wiring.instance_id))
            if row.is_live and "xs-vif-uuid" not in ids:
                self.other_instance(holder.lower(), [row.name])

    def other_instance(self, holder: str, devices: list[str]) -> None:
        if devices and holder != self.wiring.instance_id:
            self.plan.differences.append(
                differences.other_instance(self.wiring, holder, devices)
            )

    def other_carriers(self, guests: list[Port]) -> None:
        known = {self.wiring.uplink, *(guest.name for guest in guests)}
        # This includes a trunk that this plug is leaving.
        on_trunk = any(
            naming.is_trunk_bridge(name)
            for name in (
                self.wiring.integration_bridge,
                self.uplink.bridge if self.uplink else "",
                *(r.name for r in self.snapshot.owned_by(self.wiring.port_id)),
            )
        )
        for port in self.snapshot.carriers(self.wiring.iface_id):
            if on_trunk and trunks.is_parents_link(port):
                continue
            if port.name not in known and port.owner != self.wiring.port_id:
                self.plan.note(
                    Code.SECOND_CARRIER,
                    port.label,
                    f"no iface-id that is {self.wiring.uplink}'s",
                    f"iface-id {self.wiring.iface_id}, on {port.bridge}",
                    "if a guest uses this port run 'xenbridge adopt', and "
                    f"otherwise 'ovs-vsctl del-port {port.name}'",
                )

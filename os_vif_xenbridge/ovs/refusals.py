# SPDX-License-Identifier: Apache-2.0
"""Find what rules a plug out, and say what a person can do. No I/O."""

from __future__ import annotations

from typing import Protocol

from os_vif_xenbridge import wiring
from os_vif_xenbridge.ovs import ownership, plans, records, trunks


class Devices(Protocol):
    """The hypervisor's kernel."""

    def blocks_local_port(self, port_id: str) -> bool: ...

    def ifindex_of(self, device: str) -> int | None: ...


class Refusals:
    """Each check notes its findings in the plan."""

    def __init__(
        self, nic: wiring.Wiring, view: records.View, plan: plans.Plan
    ) -> None:
        self.nic = nic
        self.view = view
        self.plan = plan
        self.interim = view.bridge(nic.interim_bridge)
        self.uplink = view.port(nic.uplink)

    def datapath(self) -> str:
        """Return the integration bridge's datapath; a patch joins no two."""
        nic = self.nic
        shared = self.view.bridge(nic.integration_bridge)
        if shared is None and nic.is_trunk:
            shared = self.view.bridge(wiring.USUAL_BRIDGE)
            if shared is None:
                return nic.datapath_type or "system"
        if shared is None:
            self.plan.note(
                f"integration bridge {nic.integration_bridge}",
                "it present",
                "it missing",
                "start neutron's agent, which creates it",
            )
            return ""
        if shared.owner and not nic.is_trunk:
            self.plan.note(
                shared.label,
                "an integration bridge",
                f"the interim bridge of port {shared.owner}",
                "name br-int or a trunk's bridge as the network's bridge",
            )
        elif nic.datapath_type not in ("", shared.datapath):
            self.plan.note(
                shared.label,
                f"datapath type {nic.datapath_type}",
                shared.datapath,
                "make the datapath_type of neutron's agent match the bridge's",
            )
        return shared.datapath

    def names_in_use(self, has_marks: bool, devices: Devices | None) -> None:
        nic = self.nic
        if nic.kind is wiring.Kind.HYBRID:
            self._hybrid_clash()
            return
        for record in (
            self.interim,
            self.view.port(nic.inner_end),
            self.uplink,
        ):
            if record and not ownership.is_ours(
                record, nic.port_id, has_marks
            ):
                self.name_held(record.label, record.owner)
        # The userspace datapath would take a stranger's tap for its own.
        if self.interim is None and (
            self.view.port(nic.interim_bridge)
            or (devices and devices.blocks_local_port(nic.port_id))
        ):
            self.name_held(f"device {nic.interim_bridge}", None)

    def _hybrid_clash(self) -> None:
        nic, uplink = self.nic, self.uplink
        if self.interim and self.interim.owner == nic.port_id:
            self.plan.note(
                self.interim.label,
                "a Linux bridge",
                "an OVS bridge",
                "unplug the port before plugging it as hybrid",
            )
        if uplink and (uplink.owner or uplink.iface_id) not in (
            None,  # The device is ours, or the Linux back end had refused.
            nic.port_id,
            nic.iface_id,
        ):
            self.name_held(uplink.label, uplink.owner or uplink.iface_id)

    def name_held(self, subject: str, holder: str | None) -> None:
        if holder:
            found = f"it held by port {holder}"
            remedy = "the two ids begin alike: use another port"
        else:
            found = "it held by something that is not ours"
            remedy = "rename or remove that"
        wanted = f"the name for port {self.nic.port_id}"
        self.plan.note(subject, wanted, found, remedy)

    def other_carriers(self, guests: list[records.Port]) -> None:
        known = {self.nic.uplink, *(guest.name for guest in guests)}
        on_trunk = self.nic.is_trunk or (
            self.uplink and wiring.is_trunk_bridge(self.uplink.bridge)
        )
        for port in self.view.carriers(self.nic.iface_id):
            if on_trunk and trunks.is_parents_link(port):
                continue
            if port.name not in known and port.owner != self.nic.port_id:
                self.plan.note(
                    port.label,
                    f"iface-id {self.nic.iface_id} on {self.nic.uplink} alone",
                    f"it here too, on {port.bridge}",
                    "if a guest uses this port run 'xenbridge adopt', and "
                    "otherwise delete the port",
                )

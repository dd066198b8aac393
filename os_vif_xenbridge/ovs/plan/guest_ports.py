# SPDX-License-Identifier: Apache-2.0
"""Bring the guest's own devices onto the interim bridge. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
import dataclasses

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.snapshot import GuestDevice
from os_vif_xenbridge.model.wiring import Create, Wiring
from os_vif_xenbridge.ovs.plan import (
    claims,
    conflicts,
    ownership,
    stale_rows,
    trunks,
)
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import (
    BACKEND_KEY,
    ON_EVERY_VLAN,
    OvsSnapshot,
    Port,
    Qos,
)


@dataclasses.dataclass(frozen=True)
class GuestPorts:
    wiring: Wiring
    snapshot: OvsSnapshot
    plan: Plan
    ifindexes: Mapping[str, dict[str, str]]
    """For a device that we made, the ``external_ids`` with its ifindex."""
    stale: Collection[str]
    """The rows whose names have passed to another guest's devices."""

    def settle_all(self) -> list[Port]:
        """Plan the changes, and return the devices as they were found."""
        settled = ownership.guest_devices(self.wiring.port_id, self.snapshot)
        trusted = [row for row in settled if row.name not in self.stale]
        strays = claims.on_strays(self.wiring, trusted, self.snapshot)
        conflicts.Conflicts(self.wiring, self.snapshot, self.plan).strays(
            strays
        )
        guests = settled + strays.sure
        for guest in guests:
            # One with neutron's note loses that first, and goes next round.
            may_go = not trunks.has_note(guest)
            if may_go and guest.name in self.stale:
                stale_rows.remove_taken(guest, self.plan)
            elif may_go and stale_rows.is_dead(guest, guests, self.wiring):
                stale_rows.remove_dead(guest, self.plan)
            else:
                self._settle(guest)
        if self.wiring.create is not Create.NOTHING and not any(
            guest.name == self.wiring.vif_name for guest in guests
        ):
            self._create_port()
        return guests

    def _settle(self, guest: Port) -> None:
        wiring = self.wiring
        carries_id = guest.iface_id == wiring.iface_id
        wanted = {"bridge": wiring.interim_bridge, **ON_EVERY_VLAN}
        mtu = guest.mtu_request or guest.mtu or wiring.mtu
        # The Linux back end looks after the MTU of a tap that it made.
        if mtu != wiring.mtu and not (
            wiring.makes_tap and guest.name == wiring.vif_name
        ):
            wanted["mtu_request"] = wiring.mtu
        ids: dict[str, str | None] = {"iface-id": None} if carries_id else {}
        if trunks.has_note(guest):
            # Otherwise neutron would take the trunk down when this device
            # goes.
            ids |= trunks.NO_NOTE
        self.plan.adjust(
            guest,
            ids | self.ifindexes.get(guest.name, {}),
            harmless=["mtu_request"] if mtu > wiring.mtu else [],
            **wanted,
        )

    def _create_port(self) -> None:
        wiring = self.wiring
        if found := self.snapshot.port(wiring.vif_name):
            conflicts.Conflicts(wiring, self.snapshot, self.plan).name_held(
                found.label, found.iface_id
            )
            return
        # Without this, OVS gives the device a slow default qdisc.
        if self.snapshot.qos(wiring.port_id) is None:
            self.plan.add(
                Qos(
                    name=wiring.port_id,
                    type="linux-noop",
                    external_ids={marks.KEY: marks.encode(wiring)},
                )
            )
        self.plan.add(
            Port(
                name=wiring.vif_name,
                bridge=wiring.interim_bridge,
                qos=wiring.port_id,
                mtu_request=None if wiring.makes_tap else wiring.mtu,
                external_ids={
                    "attached-mac": wiring.mac,
                    **self.ifindexes.get(wiring.vif_name, {}),
                },
            )
        )


def put_back(
    wiring: Wiring, devices: Iterable[GuestDevice], snapshot: OvsSnapshot
) -> Plan:
    """Give each device a row on the interim bridge, as its toolstack did."""
    plan = Plan()
    if snapshot.bridge(wiring.interim_bridge) is None:
        return plan
    for device in devices:
        ids = {
            "attached-mac": device.mac or wiring.mac,
            "xen-vm-uuid": device.domain_uuid,
            "xen-vm-name": device.instance_name,
            BACKEND_KEY: device.backend,
        }
        if snapshot.port(device.name) is None:
            plan.add(
                Port(
                    name=device.name,
                    bridge=wiring.interim_bridge,
                    external_ids={k: v for k, v in ids.items() if v},
                )
            )
    return plan

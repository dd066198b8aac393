# SPDX-License-Identifier: Apache-2.0
"""Bring the guest's own devices onto the interim bridge. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses
import re

from os_vif_xenbridge import marks, naming
from os_vif_xenbridge.ovs.plan import claims, conflicts, ownership, trunks
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import ON_EVERY_VLAN, Port, Qos, Snapshot
from os_vif_xenbridge.wiring import Create, Wiring

_LIBVIRTS_NAME = re.compile(r"vnet\d+")


@dataclasses.dataclass(frozen=True)
class GuestPorts:
    wiring: Wiring
    snapshot: Snapshot
    plan: Plan
    ifindexes: Mapping[str, dict[str, str]]
    """For a device that we made, the ``external_ids`` with its ifindex."""

    def settle_all(self) -> list[Port]:
        """Plan the changes, and return the devices as they were found."""
        settled = ownership.guest_devices(self.wiring.port_id, self.snapshot)
        strays = claims.on_strays(self.wiring, settled, self.snapshot)
        conflicts.Conflicts(self.wiring, self.snapshot, self.plan).strays(
            strays
        )
        guests = settled + strays.sure
        for guest in guests:
            # One with neutron's note loses that first, and goes next round.
            if self._is_stale(guest, guests) and not trunks.has_note(guest):
                self.plan.remove(guest, "a row with no device", harmless=True)
            else:
                self._settle(guest)
        if self.wiring.create is not Create.NOTHING and not any(
            guest.name == self.wiring.vif_name for guest in guests
        ):
            self._create_port()
        return guests

    def _is_stale(self, row: Port, rows: list[Port]) -> bool:
        """Say whether the row has outlived its domain, as after a power cut.

        The next guest to be given that name would come up on this network,
        or under libvirt fail to start.
        """
        is_standing = self.wiring.create is not Create.NOTHING
        if is_standing and row.name == self.wiring.vif_name:
            return False
        if _LIBVIRTS_NAME.fullmatch(row.name):
            return _has_no_device(row)
        ours = naming.guest_device_name(self.wiring.port_id)
        # A dead tap beside a live vif is normal, and Xen removes it when the
        # domain ends.
        is_reused = claims.is_xens(row) or row.name == ours
        return is_reused and all(map(_has_no_device, rows))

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
            # Or neutron would take the trunk down when this device goes.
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


def _has_no_device(port: Port) -> bool:
    return port.ofport == -1 and "No such device" in (port.error or "")

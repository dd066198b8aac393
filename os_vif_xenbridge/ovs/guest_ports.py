# SPDX-License-Identifier: Apache-2.0
"""Bring the guest's own devices onto the interim bridge. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses
import re

from os_vif_xenbridge import marks, wiring
from os_vif_xenbridge.ovs import ownership, plans, records, refusals, trunks

_LIBVIRTS_NAME = re.compile(r"vnet\d+")


@dataclasses.dataclass(frozen=True)
class GuestPorts:
    nic: wiring.Wiring
    view: records.View
    plan: plans.Plan
    ifindexes: Mapping[str, dict[str, str]]
    """For a device that we made, the ``external_ids`` with its ifindex."""

    def settle_all(self) -> list[records.Port]:
        """Plan the changes, and return the devices as they were found."""
        settled = ownership.guest_devices(self.nic.port_id, self.view)
        guests = settled + ownership.stray_devices(
            self.nic, settled, self.view
        )
        for guest in guests:
            # One with neutron's note loses that first, and goes next round.
            if self._is_stale(guest, guests) and not trunks.has_note(guest):
                self.plan.remove(guest, "a row with no device", harmless=True)
            else:
                self._settle(guest)
        if self.nic.create is not wiring.Create.NOTHING and not any(
            guest.name == self.nic.vif_name for guest in guests
        ):
            self._create_port()
        return guests

    def _is_stale(self, row: records.Port, rows: list[records.Port]) -> bool:
        """Say whether the row has outlived its domain, as after a power cut.

        The next guest to be given that name would come up on this network,
        or under libvirt fail to start.
        """
        if row.name == self.nic.vif_name:
            return False
        if _LIBVIRTS_NAME.fullmatch(row.name):
            return _has_no_device(row)
        ours = wiring.guest_device_name(self.nic.port_id)
        # A dead tap beside a live vif is normal, and Xen removes it when the
        # domain ends.
        return all(map(_has_no_device, rows)) and bool(
            wiring.xen_nic(row.name) or row.name.removesuffix("-emu") == ours
        )

    def _settle(self, guest: records.Port) -> None:
        nic = self.nic
        carries_id = guest.iface_id == nic.iface_id
        wanted = {"bridge": nic.interim_bridge, **records.ON_EVERY_VLAN}
        in_place = all(
            getattr(guest, field) == value for field, value in wanted.items()
        )
        mtu = guest.mtu_request or guest.mtu or nic.mtu
        # The Linux back end looks after the MTU of a tap that it made.
        if mtu != nic.mtu and not (
            nic.makes_tap and guest.name == nic.vif_name
        ):
            wanted["mtu_request"] = nic.mtu
        ids: dict[str, str | None] = {"iface-id": None} if carries_id else {}
        if trunks.has_note(guest):
            # Or neutron would take the trunk down when this device goes.
            ids |= trunks.NO_NOTE
        self.plan.adjust(
            guest,
            ids | self.ifindexes.get(guest.name, {}),
            harmless=in_place and not ids and mtu > nic.mtu,
            **wanted,
        )

    def _create_port(self) -> None:
        nic = self.nic
        if found := self.view.port(nic.vif_name):
            refusals.Refusals(nic, self.view, self.plan).name_held(
                found.label, found.iface_id
            )
            return
        # Without this, OVS gives the device a slow default qdisc.
        if self.view.qos(nic.port_id) is None:
            self.plan.add(
                records.Qos(
                    name=nic.port_id,
                    type="linux-noop",
                    external_ids={marks.KEY: marks.encode(nic)},
                )
            )
        self.plan.add(
            records.Port(
                name=nic.vif_name,
                bridge=nic.interim_bridge,
                qos=nic.port_id,
                mtu_request=None if nic.makes_tap else nic.mtu,
                external_ids={
                    "attached-mac": nic.mac,
                    **self.ifindexes.get(nic.vif_name, {}),
                },
            )
        )


def _has_no_device(port: records.Port) -> bool:
    return port.ofport == -1 and "No such device" in (port.error or "")

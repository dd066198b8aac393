# SPDX-License-Identifier: Apache-2.0
"""Compare a NIC's wiring with what OVSDB holds. No I/O.

Plug, check, repair and dry run all act on this one comparison.
"""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
import time
from typing import Any

from os_vif_xenbridge import marks, wiring
from os_vif_xenbridge.ovs import (
    guest_ports,
    ownership,
    plans,
    records,
    refusals,
    trunks,
)

_IFINDEX = "xenbridge-ifindex"


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What the comparison needs to know of the host, beyond OVSDB."""

    devices: refusals.Devices | None
    under_xapi: bool
    clock: Callable[[], float] = time.time


def plan(
    nic: wiring.Wiring, view: records.View, surroundings: Surroundings
) -> plans.Plan:
    return _Comparison(nic, view, surroundings).run()


class _Comparison:
    def __init__(
        self,
        nic: wiring.Wiring,
        view: records.View,
        surroundings: Surroundings,
    ) -> None:
        self.nic = nic
        self.view = view
        self.surroundings = surroundings
        self.devices = surroundings.devices
        self.plan = plans.Plan()
        self.mark = {marks.KEY: marks.encode(nic)}
        self.marked = ownership.marked_records(nic.port_id, view)
        self.interim = view.bridge(nic.interim_bridge)
        self.local = view.port(nic.interim_bridge)
        self.inner = view.port(nic.inner_end)
        self.uplink = view.port(nic.uplink)
        self.ifindexes = {
            name: {_IFINDEX: str(index)}
            for name in _devices_we_make(nic)
            if self.devices and (index := self.devices.ifindex_of(name))
        }

    def run(self) -> plans.Plan:
        refuse = refusals.Refusals(self.nic, self.view, self.plan)
        datapath = refuse.datapath()
        refuse.names_in_use(bool(self.marked), self.devices)
        if self.plan.differences:
            return self.plan
        self._drop_rows_of_replaced_devices()
        if self.plan.changes:
            return self.plan
        self._trunk_bridge(datapath)
        guests: list[records.Port] = []
        if self.nic.kind is wiring.Kind.OVS:
            self._interim_bridge(datapath)
            self._local_port()
            self._inner_end()
            guests = guest_ports.GuestPorts(
                self.nic, self.view, self.plan, self.ifindexes
            ).settle_all()
        self._uplink()
        self._leftovers({guest.name for guest in guests})
        refuse.other_carriers(guests)
        self._await_ofports()
        return self.plan

    def _drop_rows_of_replaced_devices(self) -> None:
        """Have ovs-vswitchd let go of a device that has been made anew.

        It can keep the ofport, and listen to the old device for ever. It
        knows ports by name, so the new row must wait for the next plan.
        """
        for name, ids in self.ifindexes.items():
            port = self.view.port(name)
            held = port and port.external_ids.get(_IFINDEX)
            if port and held not in (None, ids[_IFINDEX]):
                self.plan.remove(port, f"it made for ifindex {held}")

    def _trunk_bridge(self, datapath: str) -> None:
        """Create it with the uplink: neutron deletes one that is empty."""
        name = self.nic.integration_bridge
        if self.nic.is_trunk and self.view.bridge(name) is None:
            self.plan.add(
                records.Bridge(
                    name=name, datapath_type=datapath, external_ids=self.mark
                )
            )
            self.plan.add(
                records.Port(name=name, bridge=name, type="internal")
            )

    def _interim_bridge(self, datapath: str) -> None:
        # Learn no addresses. A bridge that had heard the guest's from the
        # network, as in a migration, would stop delivering to the guest.
        flood_vlans = (0,)
        found = self.interim
        if found is None:
            address = wiring.local_port_mac(self.nic.port_id)
            self.plan.add(
                records.Bridge(
                    name=self.nic.interim_bridge,
                    datapath_type=datapath,
                    fail_mode="standalone",
                    flood_vlans=flood_vlans,
                    other_config={"hwaddr": address},
                    external_ids=self.mark,
                )
            )
            return
        wanted: dict[str, Any] = {"flood_vlans": flood_vlans}
        if found.datapath != datapath:
            wanted["datapath_type"] = datapath
        if found.fail_mode == "secure":
            wanted["fail_mode"] = "standalone"
        self.plan.adjust(found, self.mark, **wanted)

    def _local_port(self) -> None:
        # On the dead VLAN alone it hears nothing that the kernel would
        # accept, and what the kernel sends is dropped, even when it is up.
        self._ensure_port(
            self.local,
            self.nic.interim_bridge,
            {},
            bridge=self.nic.interim_bridge,
            type="internal",
            mtu_request=self.nic.mtu,
            **records.ON_DEAD_VLAN,
        )

    def _inner_end(self) -> None:
        self._ensure_port(
            self.inner,
            self.nic.inner_end,
            self.mark,
            bridge=self.nic.interim_bridge,
            **self._link_to(self.nic.uplink),
            **records.ON_EVERY_VLAN,
        )

    def _uplink(self) -> None:
        nic, found = self.nic, self.uplink
        wanted = {
            "bridge": nic.integration_bridge,
            **self._link_to(nic.inner_end),
        }
        if found and (found.bridge, found.type) != (
            wanted["bridge"],
            wanted["type"],
        ):
            # Neutron must see a new port, and its old tag must not travel.
            kind = found.type or "system"
            self.plan.remove(found, f"a {kind} port on {found.bridge}")
            found = None
        ids = self._uplink_ids()
        if found is None:
            ids[marks.SINCE_KEY] = str(int(self.surroundings.clock()))
        # On a trunk, neutron isolates the br-int end of its own patch pair.
        if found is None and nic.isolate and not nic.is_trunk:
            wanted.update(records.ON_DEAD_VLAN)
        self._ensure_port(found, nic.uplink, ids, **wanted)

    def _uplink_ids(self) -> dict[str, str]:
        ids = {
            "iface-id": self.nic.iface_id,
            "iface-status": "active",
            "attached-mac": self.nic.mac,
            "vm-uuid": self.nic.instance_id,
            **self.mark,
        }
        if self.nic.is_trunk:
            # Neutron finds the trunk to clean up by this, once we are gone.
            ids["bridge_name"] = self.nic.integration_bridge
        if self.surroundings.under_xapi:
            # Without it, stock ovs-xapi-sync strips the iface-id.
            ids["xs-vif-uuid"] = self.nic.iface_id
        return ids

    def _link_to(self, peer: str) -> dict[str, Any]:
        nic = self.nic
        if nic.kind is wiring.Kind.OVS and (
            nic.link_type is wiring.LinkType.PATCH
        ):
            return {"type": "patch", "options": {"peer": peer}}
        return {"type": "", "options": {}}

    def _ensure_port(
        self,
        found: records.Port | None,
        name: str,
        ids: dict[str, str],
        **settings: Any,
    ) -> None:
        ids = ids | self.ifindexes.get(name, {})
        if found:
            self.plan.adjust(found, ids, **settings)
        else:
            self.plan.add(
                records.Port(name=name, external_ids=ids, **settings)
            )

    def _leftovers(self, guests: set[str]) -> None:
        """Deal with what an earlier plug of this port marked."""
        nic = self.nic
        handled = {nic.interim_bridge, nic.inner_end, nic.uplink}
        for record in self.marked:
            if record.name in handled:
                continue
            is_old_trunk = record.name != nic.integration_bridge and (
                trunks.is_spare(record.name, handled | guests, self.view)
            )
            if is_old_trunk or isinstance(record, records.Port):
                for old in (*trunks.far_ends(record.name, self.view), record):
                    self.plan.remove(old, "it left by an earlier plug")
            else:
                self.plan.adjust(record, self.mark)

    def _await_ofports(self) -> None:
        needed = [self.local, self.inner, self.uplink]
        if self.nic.makes_tap:
            needed.append(self.view.port(self.nic.vif_name))
        for port in needed:
            if port and not port.is_live:
                found = f"none ({port.error})" if port.error else "none"
                self.plan.note(port.label, "an ofport", found)


def _devices_we_make(nic: wiring.Wiring) -> list[str]:
    """Return the ports whose devices come from the Linux back end."""
    if nic.kind is wiring.Kind.HYBRID:
        return [nic.uplink]
    is_veth = nic.link_type is wiring.LinkType.VETH
    link = [nic.inner_end, nic.uplink] if is_veth else []
    return [*link, nic.vif_name] if nic.makes_tap else link

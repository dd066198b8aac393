# SPDX-License-Identifier: Apache-2.0
"""Compare a NIC's wiring with what OVSDB holds. No I/O.

Plug, check, repair and dry run all act on this one comparison.
"""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
import time
from typing import Any, Protocol

from os_vif_xenbridge import marks, wiring
from os_vif_xenbridge.ovs import ownership, plans, records, trunks

_USUAL_INTEGRATION_BRIDGE = "br-int"
_IFINDEX = "xenbridge-ifindex"

# The tag alone is not enough: frames would miss neutron's drop flow.
_ON_DEAD_VLAN: dict[str, Any] = {
    "tag": wiring.DEAD_VLAN,
    "vlan_mode": "trunk",
    "trunks": (wiring.DEAD_VLAN,),
}
_ON_EVERY_VLAN: dict[str, Any] = {"tag": None, "vlan_mode": None, "trunks": ()}


class Devices(Protocol):
    """The hypervisor's kernel."""

    def blocks_local_port(self, port_id: str) -> bool: ...

    def ifindex_of(self, device: str) -> int | None: ...


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What the comparison needs to know of the host, beyond OVSDB."""

    devices: Devices | None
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
        datapath = self._datapath()
        self._refuse_names_in_use()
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
            guests = self._guest_devices()
        self._uplink()
        self._leftovers({guest.name for guest in guests})
        self._refuse_other_carriers(guests)
        self._await_ofports()
        return self.plan

    def _datapath(self) -> str:
        """Return the integration bridge's datapath; a patch joins no two."""
        nic = self.nic
        shared = self.view.bridge(nic.integration_bridge)
        if shared is None and nic.is_trunk:
            shared = self.view.bridge(_USUAL_INTEGRATION_BRIDGE)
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

    def _refuse_names_in_use(self) -> None:
        nic = self.nic
        if nic.kind is wiring.Kind.HYBRID:
            self._refuse_hybrid_clash()
            return
        for record in (self.interim, self.inner, self.uplink):
            if record and not ownership.is_ours(
                record, nic.port_id, bool(self.marked)
            ):
                self._refuse_name(record.label, record.owner)
        # The userspace datapath would take a stranger's tap for its own.
        if self.interim is None and (
            self.local
            or (self.devices and self.devices.blocks_local_port(nic.port_id))
        ):
            self._refuse_name(f"device {nic.interim_bridge}", None)

    def _refuse_hybrid_clash(self) -> None:
        nic, uplink = self.nic, self.uplink
        if self.interim and self.interim.owner == nic.port_id:
            self.plan.note(
                self.interim.label,
                "a Linux bridge",
                "an OVS bridge",
                "unplug the port before plugging it as hybrid",
            )
        if uplink and (uplink.owner or uplink.iface_id) not in (
            nic.port_id,
            nic.iface_id,
        ):
            self._refuse_name(uplink.label, uplink.owner or uplink.iface_id)

    def _refuse_name(self, subject: str, holder: str | None) -> None:
        if holder:
            found = f"it held by port {holder}"
            remedy = "the two ids begin alike: use another port"
        else:
            found = "it held by something that is not ours"
            remedy = "rename or remove that"
        wanted = f"the name for port {self.nic.port_id}"
        self.plan.note(subject, wanted, found, remedy)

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
            **_ON_DEAD_VLAN,
        )

    def _inner_end(self) -> None:
        self._ensure_port(
            self.inner,
            self.nic.inner_end,
            self.mark,
            bridge=self.nic.interim_bridge,
            **self._link_to(self.nic.uplink),
            **_ON_EVERY_VLAN,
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
            wanted.update(_ON_DEAD_VLAN)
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

    def _guest_devices(self) -> list[records.Port]:
        settled = ownership.guest_devices(self.nic.port_id, self.view)
        guests = settled + ownership.stray_devices(
            self.nic, settled, self.view
        )
        # Rows outlive a crashed host, and the next guest to get that domid
        # would come up on this network. A dead tap beside a live vif is
        # normal, and Xen removes it when the domain ends.
        domain_is_gone = all(map(_has_no_device, guests))
        for guest in guests:
            is_stale = domain_is_gone and wiring.xen_nic(guest.name)
            # One with neutron's note loses that first, and goes next round.
            if is_stale and not trunks.has_note(guest):
                self.plan.remove(guest, "a row with no device", harmless=True)
            else:
                self._settle(guest)
        if self.nic.create is not wiring.Create.NOTHING and not any(
            guest.name == self.nic.vif_name for guest in guests
        ):
            self._create_guest_port()
        return guests

    def _settle(self, guest: records.Port) -> None:
        nic = self.nic
        carries_id = guest.iface_id == nic.iface_id
        wanted = {"bridge": nic.interim_bridge, **_ON_EVERY_VLAN}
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

    def _create_guest_port(self) -> None:
        nic = self.nic
        if found := self.view.port(nic.vif_name):
            self._refuse_name(found.label, found.iface_id)
            return
        # Without this, OVS gives the device a slow default qdisc.
        if self.view.qos(nic.port_id) is None:
            self.plan.add(
                records.Qos(
                    name=nic.port_id,
                    type="linux-noop",
                    external_ids=self.mark,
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

    def _refuse_other_carriers(self, guests: list[records.Port]) -> None:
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


def _has_no_device(port: records.Port) -> bool:
    return port.ofport == -1 and "No such device" in (port.error or "")

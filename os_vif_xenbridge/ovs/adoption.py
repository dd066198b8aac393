# SPDX-License-Identifier: Apache-2.0
"""Find the guests that are not behind an interim bridge of ours. No I/O.

A plug moves devices off the integration bridge by itself. One that is on
another driver's bridge must first be released from it, since a plug takes
nothing from a stranger.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
import dataclasses

from os_vif_xenbridge import wiring
from os_vif_xenbridge.ovs import plans, records

_CLAIM = "neutron-port-uuid"
"""Names the port without being seen by neutron. A plug honours it."""
_INSTANCE_KEYS = ("vm-uuid", "vm-id", "xen-vm-uuid", "xs-vm-uuid")


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A guest's NIC, and the way in which it reaches neutron at present."""

    devices: tuple[records.Port, ...]
    """Its rows, dead ones too. They are all on one bridge."""
    bridge: str
    carrier: records.Port | None = None
    """Another driver's port on the integration bridge, if there is one."""

    @property
    def integration_bridge(self) -> str:
        return self.carrier.bridge if self.carrier else self.bridge

    @property
    def live(self) -> list[records.Port]:
        return [device for device in self.devices if device.is_live]

    @property
    def port_ids(self) -> set[str]:
        if self.carrier:
            return {_port_of_carrier(self.carrier)}
        return set(filter(None, map(_port_of_device, self.devices)))

    @property
    def mac(self) -> str:
        return self._first("attached-mac").lower()

    @property
    def instance_id(self) -> str:
        return self._first(*_INSTANCE_KEYS).lower()

    @property
    def instance_name(self) -> str:
        return self._first("xen-vm-name")

    @property
    def mtu(self) -> int | None:
        return min((d.mtu for d in self.live if d.mtu), default=None)

    @property
    def vif_name(self) -> str:
        """The name that the toolstack was told to use, if Xen chose none."""
        names = (d.name for d in self.live if not wiring.xen_nic(d.name))
        return next(names, "").removesuffix("-emu")

    @property
    def is_one_nic(self) -> bool:
        return len({_nic_of(device.name) for device in self.live}) <= 1

    @property
    def is_xapis(self) -> bool:
        return any("xs-vif-uuid" in d.external_ids for d in self.devices)

    @property
    def is_hybrid(self) -> bool:
        return self.carrier is not None and self.carrier.type != "patch"

    @property
    def is_per_port_bridge(self) -> bool:
        """Say whether os-vif's ``ovs`` plugin made the bridge."""
        return self.carrier is not None and self.carrier.name[:3] == "ibp"

    def _first(self, *keys: str) -> str:
        rows = [*filter(None, [self.carrier]), *self.devices]
        values = (row.external_ids.get(k) for k in keys for row in rows)
        return next(filter(None, values), "")


def candidates(shared: Collection[str], view: records.View) -> list[Candidate]:
    """Return what is on, or linked to, these integration bridges.

    Every trunk's bridge counts as one. No other does: libvirt makes up an
    ``iface-id`` for devices that neutron has never heard of.
    """
    ours = {bridge.name: bridge.owner for bridge in view.bridges()}
    shared = {n for n in ours if n in shared or wiring.is_trunk_bridge(n)}
    foreign = {n for n, owner in ours.items() if not owner} - shared
    found: list[Candidate] = []
    for name in sorted(shared):
        ports = [port for port in view.ports_on(name) if not port.owner]
        found += _directly_on(name, ports)
        for port in filter(_port_of_carrier, ports):
            link = _far_end(port, view)
            if link and link.bridge in foreign:
                rows = view.ports_on(link.bridge)
                own = (link.name, link.bridge)
                devices = tuple(row for row in rows if row.name not in own)
                found.append(Candidate(devices, link.bridge, port))
    return found


def _directly_on(
    bridge: str, ports: list[records.Port]
) -> Iterator[Candidate]:
    nics: dict[str, list[records.Port]] = {}
    for port in ports:
        nics.setdefault(_nic_of(port.name), []).append(port)
    for devices in nics.values():
        is_xens = any(
            wiring.xen_nic(device.name) or device.name.endswith("-emu")
            for device in devices
        )
        if is_xens and any(device.is_live for device in devices):
            yield Candidate(tuple(devices), bridge)


def _nic_of(device: str) -> str:
    return wiring.xen_nic(device) or device.removesuffix("-emu")


def _far_end(carrier: records.Port, view: records.View) -> records.Port | None:
    if carrier.type == "patch":
        return view.port(carrier.options.get("peer", ""))
    if carrier.name.startswith("qvo"):
        # Nova's XenAPI driver led a veth from its own bridge to qbr<id>.
        return view.port("vif" + carrier.name.removeprefix("qvo"))
    return None


def _port_of_carrier(port: records.Port) -> str:
    return (port.iface_id or port.external_ids.get(_CLAIM, "")).lower()


def _port_of_device(port: records.Port) -> str:
    # XenServer falls back on the VIF's own UUID for the iface-id.
    if port.iface_id == port.external_ids.get("xs-vif-uuid"):
        return port.external_ids.get(_CLAIM, "").lower()
    return _port_of_carrier(port)


def release(
    old: Candidate, nic: wiring.Wiring, view: records.View
) -> plans.Plan:
    """Let a plug take the devices. Frames still pass the old way."""
    plan = plans.Plan()
    for row in _current(old.live, view):
        plan.adjust(row, {_CLAIM: nic.port_id, "attached-mac": nic.mac})
    for row in _current([old.carrier], view):
        plan.adjust(row, {_CLAIM: nic.port_id, "iface-id": None})
    return plan


def restore(
    old: Candidate, nic: wiring.Wiring, view: records.View
) -> plans.Plan:
    """Take a release back, unless our uplink has stayed."""
    plan = plans.Plan()
    if view.port(nic.uplink):
        return plan
    keys = (_CLAIM, "attached-mac", "iface-id")
    for before in filter(None, (*old.live, old.carrier)):
        if row := view.port(before.name):
            plan.adjust(row, {k: before.external_ids.get(k) for k in keys})
    return plan


def retire(old: Candidate, view: records.View) -> plans.Plan:
    """Remove the old link, and a bridge that nothing will miss."""
    plan = plans.Plan()
    for carrier in _current([old.carrier], view):
        link = _far_end(carrier, view)
        plan.remove(carrier, "it present")
        bridge = view.bridge(old.bridge)
        if bridge and _is_spare(old, view):
            plan.remove(bridge, "it present")
        elif link:
            plan.remove(link, "it present")
    return plan


def _is_spare(old: Candidate, view: records.View) -> bool:
    """A guest whose devices Xen named has the bridge in its configuration.

    It could not boot without. XAPI removes its own bridges.
    """
    return (
        old.is_per_port_bridge
        and bool(old.vif_name)
        and not any(
            port.is_live and port.type not in ("patch", "internal")
            for port in view.ports_on(old.bridge)
        )
    )


def _current(
    rows: Collection[records.Port | None], view: records.View
) -> list[records.Port]:
    return [now for row in rows if row and (now := view.port(row.name))]

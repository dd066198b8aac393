# SPDX-License-Identifier: Apache-2.0
"""Find the guests that are not behind an interim bridge of ours. No I/O.

A plug moves devices off the integration bridge by itself. It never takes one
from another driver's bridge, so such a device must be released first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
import dataclasses

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import Layout, Stray
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ovs.plan import claims, facts, ownership
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import (
    INSTANCE_KEYS,
    FrozenSnapshot,
    OvsSnapshot,
    Port,
)
from os_vif_xenbridge.xen import names as xen_names


@dataclasses.dataclass(kw_only=True)
class Candidate(Stray):
    """A stray, with the rows by which it reaches neutron at present."""

    live: list[Port]
    carrier: Port | None
    """Another driver's port on the integration bridge, if there is one."""

    def is_in(self, snapshot: OvsSnapshot) -> bool:
        return bool(_current(self.live or [self.carrier], snapshot))


def candidates(
    bridge: str, plugged: Collection[Wiring], snapshot: FrozenSnapshot
) -> list[Candidate]:
    """Return the strays that are on, or linked to, an integration bridge.

    That is `bridge`, the bridges of plugged ports, and every trunk bridge.
    Others do not count, because libvirt invents an ``iface-id`` for devices
    that neutron does not know.
    """
    named = {bridge, *(wiring.integration_bridge for wiring in plugged)}
    owners = {each.name: each.owner for each in snapshot.bridges()}
    shared = {n for n in owners if n in named or naming.is_trunk_bridge(n)}
    foreign = {n for n, owner in owners.items() if not owner} - shared
    found: list[Candidate] = []
    for name in sorted(shared):
        ports = [port for port in snapshot.ports_on(name) if not port.owner]
        found += _directly_on(name, ports)
        for port in filter(_port_of_carrier, ports):
            link = _far_end(port, snapshot)
            if link and link.bridge in foreign:
                own = (link.name, link.bridge)
                rows = snapshot.ports_on(link.bridge)
                devices = [row for row in rows if row.name not in own]
                found.append(_candidate(devices, link.bridge, port))
    _credit_to_plugged_ports(found, plugged, snapshot)
    return found


def _directly_on(bridge: str, ports: list[Port]) -> Iterator[Candidate]:
    by_nic: dict[str, list[Port]] = {}
    for port in ports:
        by_nic.setdefault(xen_names.nic_key(port.name), []).append(port)
    for devices in by_nic.values():
        is_xen_device = any(map(claims.is_xen_device, devices))
        if is_xen_device and any(device.is_live for device in devices):
            yield _candidate(devices, bridge, None)


def _candidate(
    devices: list[Port], bridge: str, carrier: Port | None
) -> Candidate:
    """Build the candidate for one NIC.

    :param devices: a NIC's rows, dead ones too, all on `bridge`.
    """

    def first(*keys: str) -> str:
        rows = [*filter(None, [carrier]), *devices]
        values = (row.external_ids.get(k) for k in keys for row in rows)
        return next(filter(None, values), "")

    live = [device for device in devices if device.is_live]
    chosen = (d.name for d in live if not xen_names.nic_id(d.name))
    ids = (
        [_port_of_carrier(carrier)]
        if carrier
        else map(_port_of_device, devices)
    )
    return Candidate(
        layout=_layout(carrier),
        devices=[device.name for device in live],
        bridge=bridge,
        integration_bridge=carrier.bridge if carrier else bridge,
        port_ids=set(filter(None, ids)),
        mac=first("attached-mac").lower(),
        instance_id=first(*INSTANCE_KEYS).lower(),
        instance_name=first("xen-vm-name"),
        mtu=min((device.mtu for device in live if device.mtu), default=None),
        vif_name=next(chosen, "").removesuffix("-emu"),
        is_under_xapi=any("xs-vif-uuid" in d.external_ids for d in devices),
        guest_devices=list(map(facts.device, live)),
        uplinks=list(map(facts.uplink, [carrier] if carrier else live)),
        live=live,
        carrier=carrier,
    )


def _layout(carrier: Port | None) -> Layout:
    if carrier is None:
        return Layout.DIRECT
    if carrier.type != "patch":
        return Layout.HYBRID
    is_os_vifs = carrier.name.startswith("ibp")
    return Layout.PER_PORT_BRIDGE if is_os_vifs else Layout.PATCHED


def _credit_to_plugged_ports(
    found: list[Candidate], plugged: Collection[Wiring], snapshot: OvsSnapshot
) -> None:
    """Assign each stray to the plugged port whose plug would move it."""
    by_device = {each.devices[0]: each for each in found if each.devices}
    macs = {each.mac for each in found}
    for wiring in plugged:
        if wiring.kind is Kind.OVS and wiring.mac in macs:
            settled = ownership.guest_devices(wiring.port_id, snapshot)
            for row in claims.on_strays(wiring, settled, snapshot).sure:
                if row.name in by_device:
                    by_device[row.name].port_ids = {wiring.port_id}


def _far_end(carrier: Port, snapshot: OvsSnapshot) -> Port | None:
    if carrier.type == "patch":
        return snapshot.port(carrier.options.get("peer", ""))
    if carrier.name.startswith("qvo"):
        # Nova's XenAPI driver led a veth from its own bridge to qbr<id>.
        return snapshot.port("vif" + carrier.name.removeprefix("qvo"))
    return None


def _port_of_carrier(port: Port) -> str:
    return (port.iface_id or port.external_ids.get(claims.CLAIM, "")).lower()


def _port_of_device(port: Port) -> str:
    # XenServer falls back on the VIF's own UUID for the iface-id.
    if port.iface_id == port.external_ids.get("xs-vif-uuid"):
        return port.external_ids.get(claims.CLAIM, "").lower()
    return _port_of_carrier(port)


def release(old: Candidate, wiring: Wiring, snapshot: OvsSnapshot) -> Plan:
    """Let a plug take the devices. Frames still pass the old way."""
    plan = Plan()
    for row in _current(old.live if old.carrier else [], snapshot):
        plan.adjust(
            row, {claims.CLAIM: wiring.port_id, "attached-mac": wiring.mac}
        )
    for row in _current([old.carrier], snapshot):
        plan.adjust(row, {claims.CLAIM: wiring.port_id, "iface-id": None})
    return plan


def restore(old: Candidate, wiring: Wiring, snapshot: OvsSnapshot) -> Plan:
    """Undo a release, unless our uplink still exists."""
    plan = Plan()
    if snapshot.port(wiring.uplink):
        return plan
    keys = (claims.CLAIM, "attached-mac", "iface-id")
    for before in filter(None, (*old.live, old.carrier)):
        if row := snapshot.port(before.name):
            plan.adjust(row, {k: before.external_ids.get(k) for k in keys})
    return plan


def retire(old: Candidate, snapshot: OvsSnapshot) -> Plan:
    """Remove the old link, and its bridge if nothing needs that."""
    plan = Plan()
    for carrier in _current([old.carrier], snapshot):
        link = _far_end(carrier, snapshot)
        plan.remove(carrier)
        bridge = snapshot.bridge(old.bridge)
        if bridge and _is_spare(old, snapshot):
            plan.remove(bridge)
        elif link:
            plan.remove(link)
    return plan


def _is_spare(old: Candidate, snapshot: OvsSnapshot) -> bool:
    """Return True if the old bridge can be deleted.

    A guest whose devices Xen named has the bridge in its configuration, and
    needs it to boot. XAPI removes its own bridges.
    """
    return (
        old.layout is Layout.PER_PORT_BRIDGE
        and bool(old.vif_name)
        and not any(
            port.is_live and port.type not in ("patch", "internal")
            for port in snapshot.ports_on(old.bridge)
        )
    )


def _current(
    rows: Collection[Port | None], snapshot: OvsSnapshot
) -> list[Port]:
    """Return the rows that still exist, and belong to the same VM."""
    return [
        now
        for row in filter(None, rows)
        if (now := snapshot.port(row.name))
        and now.bridge == row.bridge
        and all(
            now.external_ids.get(key) == row.external_ids.get(key)
            for key in INSTANCE_KEYS
        )
    ]

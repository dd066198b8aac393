# SPDX-License-Identifier: Apache-2.0
"""The guests that are not behind our bridges, and what each should have."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
import dataclasses
import functools

from os_vif_xenbridge import exceptions, wiring
from os_vif_xenbridge.cli import configuration, inventory
from os_vif_xenbridge.linux import sysfs
from os_vif_xenbridge.ovs import adoption, ownership, records
from os_vif_xenbridge.xapi import reports

_NEUTRONS_LINUX_BRIDGES = ("brq", "qbr")
_AT_NEXT_BOOT = "plug the port and boot the guest on its interim bridge"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stray:
    """One NIC. It has either a wiring to move to, or an obstacle."""

    devices: list[str]
    bridge: str
    port_id: str | None = None
    rows: adoption.Candidate | None = None
    wanted: wiring.Wiring | None = None
    obstacle: str = ""

    @property
    def is_shielded(self) -> bool:
        """Say whether another driver keeps neutron from seeing two devices."""
        return bool(self.rows and self.rows.carrier)

    def __str__(self) -> str:
        return f"{', '.join(self.devices) or 'an old link'} on {self.bridge}"


class _ObstacleError(Exception):
    pass


def find(found: inventory.Inventory, bridge: str) -> list[Stray]:
    """Return the strays; `bridge` is an integration bridge to look on."""
    strays = list(_in_ovs(found, bridge)) if found.has_ovs else []
    if not found.host.is_remote:
        strays += _on_linux_bridges()
    nics = collections.Counter(s.port_id for s in strays if s.devices)
    twice = "another NIC has the same port id: stop one of the guests"
    return [
        dataclasses.replace(stray, wanted=None, obstacle=twice)
        if stray.port_id and nics[stray.port_id] > 1
        else stray
        for stray in strays
    ]


def loose_devices(found: inventory.Inventory) -> list[str]:
    """Return the Xen devices that are up, and neither bridged nor routed."""
    here = found.host
    if here.is_remote:
        return []
    names = sorted(filter(wiring.xen_nic, sysfs.names()))
    if found.has_ovs:
        names = here.switch.read(
            lambda view: [name for name in names if not view.port(name)],
            inventory.deadline(here),
        )
    return [
        name
        for name in names
        if not sysfs.bridge_of(name)
        and (link := sysfs.link(name))
        and link.up
        and not link.ipv4_address
    ]


def _on_linux_bridges() -> Iterator[Stray]:
    nics = collections.defaultdict(list)
    for name in sorted(filter(wiring.xen_nic, sysfs.names())):
        bridge = sysfs.bridge_of(name)
        if bridge.startswith(_NEUTRONS_LINUX_BRIDGES):
            nics[bridge, wiring.xen_nic(name)].append(name)
    for (bridge, _), names in nics.items():
        obstacle = f"a Linux bridge does not record the port: {_AT_NEXT_BOOT}"
        yield Stray(devices=names, bridge=bridge, obstacle=obstacle)


def _in_ovs(found: inventory.Inventory, bridge: str) -> Iterator[Stray]:
    here = found.host
    query = functools.partial(_survey, found, bridge)
    surveyed = here.switch.read(query, inventory.deadline(here))
    vifs: dict[str | None, reports.PortVIF] = {}
    if surveyed and here.pool:
        port_vifs = here.pool.port_vifs(inventory.deadline(here))
        vifs = {wiring.xen_nic(vif.device): vif for vif in port_vifs}
    for rows, claimant in surveyed:
        stray = _judged(rows, claimant, vifs, found)
        # An old link without a guest is ours to remove only if it is what
        # an interrupted adoption has left.
        if rows.live or stray.port_id in found.nics:
            yield stray


def _survey(
    found: inventory.Inventory, bridge: str, view: records.View
) -> list[tuple[adoption.Candidate, str | None]]:
    """Return each candidate, with the plugged port that would move it."""
    plugged = [nic.wanted for nic in found.nics.values()]
    shared = {bridge, *(nic.integration_bridge for nic in plugged)}
    candidates = adoption.candidates(shared, view)
    macs = {rows.mac for rows in candidates}
    claimants = {
        device.name: nic.port_id
        for nic in plugged
        if nic.kind is wiring.Kind.OVS and nic.mac in macs
        for device in ownership.stray_devices(
            nic, ownership.guest_devices(nic.port_id, view), view
        )
    }
    return [
        (rows, claimants.get(rows.live[0].name) if rows.live else None)
        for rows in candidates
    ]


def _judged(
    rows: adoption.Candidate,
    claimant: str | None,
    vifs: Mapping[str | None, reports.PortVIF],
    found: inventory.Inventory,
) -> Stray:
    vif = vifs.get(wiring.xen_nic(rows.live[0].name)) if rows.live else None
    port_ids = {claimant} if claimant else rows.port_ids
    if vif:
        port_ids = port_ids | {vif.port_id}
    stray = Stray(
        devices=[device.name for device in rows.live],
        bridge=rows.bridge,
        port_id=min(port_ids, default=None),
        rows=rows,
    )
    try:
        _require_movable(rows, port_ids, under_xapi=bool(found.host.pool))
        wanted = _wiring_for(rows, min(port_ids), vif, found)
    except (_ObstacleError, exceptions.InvalidVIFError) as error:
        return dataclasses.replace(stray, obstacle=str(error))
    return dataclasses.replace(stray, wanted=wanted)


def _require_movable(
    rows: adoption.Candidate, port_ids: set[str], under_xapi: bool
) -> None:
    if rows.is_hybrid:
        raise _ObstacleError(
            "its security groups are iptables rules on the old driver's qbr "
            "bridge, and a move would lose them: stop the guest, remove the "
            "old wiring, and plug the port"
        )
    if rows.is_xapis and not under_xapi:
        raise _ObstacleError(
            "XAPI would put it back at the next boot: set xenapi_url"
        )
    if rows.is_per_port_bridge and configuration.has_per_port_bridge():
        raise _ObstacleError(
            "os-vif would make its link again: first turn off "
            "per_port_bridge in [os_vif_ovs], and restart nova-compute"
        )
    if not rows.is_one_nic:
        raise _ObstacleError(f"they are not one NIC's: {_AT_NEXT_BOOT}")
    if not port_ids:
        raise _ObstacleError(
            "nothing records its neutron port: run 'xenbridge plug --port ID "
            f"--instance {rows.instance_id or 'ID'} "
            f"--mac {rows.mac or 'MAC'}', which moves it"
        )
    if len(port_ids) > 1:
        raise _ObstacleError(
            f"it is recorded as ports {' and '.join(sorted(port_ids))}: "
            "remove the iface-id that is wrong"
        )


def _wiring_for(
    rows: adoption.Candidate,
    port_id: str,
    vif: reports.PortVIF | None,
    found: inventory.Inventory,
) -> wiring.Wiring:
    if plugged := found.nics.get(port_id):
        if plugged.wanted.kind is not wiring.Kind.OVS:
            raise _ObstacleError(
                "its port has a Linux interim bridge: boot the guest on "
                + plugged.wanted.interim_bridge
            )
        return plugged.wanted
    instance_id = vif.instance_id if vif else rows.instance_id
    mac = vif.mac if vif else rows.mac
    if not (instance_id and mac):
        raise _ObstacleError(
            "nothing records its instance and MAC address: give them to "
            "'xenbridge plug'"
        )
    settings = found.host.settings
    # os-vif made the guest's row, and the toolstack counts on finding it.
    has_standing_row = rows.is_per_port_bridge and rows.vif_name
    return wiring.Wiring(
        kind=wiring.Kind.OVS,
        port_id=port_id,
        iface_id=port_id,
        instance_id=instance_id,
        instance_name=vif.vm_name if vif else rows.instance_name,
        mac=mac,
        mtu=rows.mtu or settings.network_device_mtu,
        integration_bridge=rows.integration_bridge,
        vif_name=rows.vif_name or wiring.device_name("tap", port_id),
        link_type=wiring.LinkType(settings.link_type),
        isolate=settings.isolate_vif,
        create=wiring.Create.PORT
        if has_standing_row
        else wiring.Create.NOTHING,
    )

# SPDX-License-Identifier: Apache-2.0
"""Move the guests that are not behind our bridges, where that is safe."""

from __future__ import annotations

import collections
from collections.abc import Sequence
import dataclasses
from typing import NamedTuple

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.outcomes import SKIPPED, Outcome
from os_vif_xenbridge.model.snapshot import HostSnapshot, Layout, Stray
from os_vif_xenbridge.model.wiring import Create, Kind, Wiring
from os_vif_xenbridge.ports import batch
from os_vif_xenbridge.reconcile.actions import Plug
from os_vif_xenbridge.xen import guest_files
from os_vif_xenbridge.xen import names as xen_names

_AT_NEXT_BOOT = "plug the port and boot the guest on its interim bridge"


class Adoption(NamedTuple):
    """A stray, with either a wiring to move to or an obstacle."""

    stray: Stray
    wiring: Wiring | None = None
    obstacle: str = ""


def adopt(
    host: Host, adoptions: Sequence[Adoption], dry_run: bool
) -> list[Outcome]:
    moves = {
        v.wiring.port_id: (v.stray, v.wiring) for v in adoptions if v.wiring
    }

    def step(port_id: str) -> Outcome:
        with host.locked(port_id):
            return move(port_id, *moves[port_id])

    def move(port_id: str, stray: Stray, wiring: Wiring) -> Outcome:
        # Nova may have plugged the port since, and knows it better.
        if (
            plugged := host.recorded(port_id, expects_ovs=True)
        ) and plugged.kind is Kind.OVS:
            wiring = _for_its_guest(plugged, stray)
        if dry_run:
            Plug(wiring, stray=stray).dry_run(host)
            return Outcome(port_id, "would-adopt", str(stray))
        try:
            Plug(wiring, stray=stray).run(host)
        except backend.GoneError:
            return Outcome(port_id, "absent", f"{stray}: gone or moved")
        return Outcome(port_id, "adopted", str(stray))

    return batch.each(moves, step) + [
        Outcome(stray.port_id, SKIPPED, f"{stray}: {obstacle}")
        for stray, _, obstacle in adoptions
        if obstacle
    ]


def only(
    chosen: Sequence[str | Stray], adoptions: Sequence[Adoption]
) -> tuple[list[Adoption], list[Outcome]]:
    """Return the chosen NICs' adoptions, and outcomes for the rest."""
    port_ids = {each for each in chosen if isinstance(each, str)}
    strays = set(map(id, chosen))
    kept = [
        adoption
        for adoption in adoptions
        if id(adoption.stray) in strays or adoption.stray.port_id in port_ids
    ]
    done = port_ids - {adoption.stray.port_id for adoption in kept}
    why = "it is behind an interim bridge"
    return kept, [Outcome(each, "unchanged", why) for each in sorted(done)]


def advice(adoptions: Sequence[Adoption]) -> dict[str, str]:
    """Return, by port, what the operator must do to keep the adoption."""
    files = guest_files.GuestFiles()
    return {
        wiring.port_id: files.advice(stray, wiring)
        for stray, wiring, _ in adoptions
        if wiring
    }


def plan(snapshot: HostSnapshot, settings: Settings) -> list[Adoption]:
    """Decide what to do with each stray."""
    strays = snapshot.strays
    uses = collections.Counter(each.port_id for each in strays if each.devices)

    def adoption(stray: Stray) -> Adoption:
        if stray.port_id and uses[stray.port_id] > 1:
            twice = "another NIC has the same port id: stop one of the guests"
            return Adoption(stray, obstacle=twice)
        if obstacle := _layout_obstacle(
            stray, snapshot, settings.has_per_port_bridge
        ) or _identity_obstacle(stray, snapshot):
            return Adoption(stray, obstacle=obstacle)
        try:
            return Adoption(stray, _wiring_for(stray, snapshot, settings))
        except exceptions.InvalidVIFError as error:
            return Adoption(stray, obstacle=str(error))

    # Remove an old link with no guest only if an interrupted adoption left it.
    return [
        adoption(stray)
        for stray in strays
        if stray.devices or stray.port_id in snapshot.nics
    ]


def _layout_obstacle(
    stray: Stray, snapshot: HostSnapshot, per_port_bridge: bool
) -> str:
    if stray.layout is Layout.LINUX_BRIDGE:
        return f"a Linux bridge does not record the port: {_AT_NEXT_BOOT}"
    if stray.layout is Layout.HYBRID:
        return (
            "its security groups are iptables rules on the old driver's qbr "
            "bridge, and a move would lose them: stop the guest, remove the "
            "old wiring, and plug the port"
        )
    if stray.needs_hybrid:
        return (
            "its security groups need a hybrid port, since "
            f"{stray.needs_hybrid}: stop the guest, and boot it with the line "
            "that 'xenbridge plug --hotplug --print xl' prints"
        )
    if stray.is_under_xapi and not snapshot.has_xapi:
        return "XAPI would put it back at the next boot: set xenapi_url"
    if stray.layout is Layout.PER_PORT_BRIDGE and per_port_bridge:
        return (
            "os-vif would make its link again: first turn off "
            "per_port_bridge in [os_vif_ovs], and restart nova-compute"
        )
    if len(set(map(xen_names.nic_key, stray.devices))) > 1:
        return f"they are not one NIC's: {_AT_NEXT_BOOT}"
    return ""


def _identity_obstacle(stray: Stray, snapshot: HostSnapshot) -> str:
    if stray.port_id is None:
        return stray.doubt or (
            "nothing records its neutron port: run 'xenbridge adopt "
            "--from-neutron', or 'xenbridge plug --port ID "
            f"--instance {stray.instance_id or 'ID'} "
            f"--mac {stray.mac or 'MAC'}', which moves it"
        )
    if len(stray.port_ids) > 1:
        return (
            f"it is recorded as ports {' and '.join(sorted(stray.port_ids))}: "
            "remove the iface-id that is wrong"
        )
    plugged = snapshot.nics.get(stray.port_id)
    if plugged and plugged.wiring.kind is not Kind.OVS:
        return (
            "its port has a Linux interim bridge: boot the guest on "
            + plugged.wiring.interim_bridge
        )
    if not (plugged or (stray.instance_id and stray.mac)):
        return (
            "nothing records its instance and MAC address: give them to "
            "'xenbridge plug'"
        )
    return ""


def _for_its_guest(plugged: Wiring, stray: Stray) -> Wiring:
    """Return the wiring, with the stray's guest as its instance.

    A plug finds devices that carry no id only by their guest.
    """
    if not (stray.is_known_by_mac and stray.instance_id):
        return plugged
    return dataclasses.replace(
        plugged,
        instance_id=stray.instance_id,
        instance_name=stray.instance_name,
    )


def _wiring_for(
    stray: Stray, snapshot: HostSnapshot, settings: Settings
) -> Wiring:
    (port_id,) = stray.port_ids
    if plugged := snapshot.nics.get(port_id):
        return _for_its_guest(plugged.wiring, stray)
    # os-vif made the guest's row, and the toolstack counts on finding it.
    has_row = stray.layout is Layout.PER_PORT_BRIDGE and stray.vif_name
    return settings.wiring(
        Kind.OVS,
        port_id,
        stray.instance_id,
        stray.mac,
        mtu=stray.mtu,
        instance_name=stray.instance_name,
        integration_bridge=stray.integration_bridge,
        vif_name=stray.vif_name or naming.device_name("tap", port_id),
        create=Create.PORT if has_row else Create.NOTHING,
    )

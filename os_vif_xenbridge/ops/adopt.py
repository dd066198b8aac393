# SPDX-License-Identifier: Apache-2.0
"""Move the guests that are not behind our bridges, where that is safe."""

from __future__ import annotations

import collections
from collections.abc import Sequence
import dataclasses
from typing import NamedTuple

from os_vif_xenbridge import backend, config, exceptions, naming
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.ops import batch, lasting
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.snapshot import HostSnapshot, Layout, Stray
from os_vif_xenbridge.wiring import Create, Kind, Wiring

_AT_NEXT_BOOT = "plug the port and boot the guest on its interim bridge"


class Verdict(NamedTuple):
    """A stray, with either a wiring to move to or an obstacle."""

    stray: Stray
    wiring: Wiring | None = None
    obstacle: str = ""


def adopt(
    host: Host, verdicts: Sequence[Verdict], dry_run: bool
) -> list[Outcome]:
    moves = {
        v.wiring.port_id: (v.stray, v.wiring) for v in verdicts if v.wiring
    }

    def step(port_id: str) -> Outcome:
        stray, wiring = moves[port_id]
        # Nova may have plugged the port since, and knows it better.
        if (plugged := host.recorded(port_id)) and plugged.kind is Kind.OVS:
            wiring = _for_its_guest(plugged, stray)
        if dry_run:
            host.rehearse(wiring, stray)
            return Outcome(port_id, "would-adopt", str(stray))
        try:
            host.plug(wiring, stray=stray)
        except backend.GoneError:
            return Outcome(port_id, "absent", f"{stray}: gone or moved")
        return Outcome(port_id, "adopted", str(stray))

    return batch.each(moves, step) + [
        Outcome(stray.port_id, batch.SKIPPED, f"{stray}: {obstacle}")
        for stray, _, obstacle in verdicts
        if obstacle
    ]


def only(
    chosen: Sequence[str | Stray], verdicts: Sequence[Verdict]
) -> tuple[list[Verdict], list[Outcome]]:
    """Return the chosen NICs' verdicts, and a word on those that need none."""
    kept = [
        verdict
        for verdict in verdicts
        if verdict.stray in chosen or verdict.stray.port_id in chosen
    ]
    done = {each for each in chosen if isinstance(each, str)}
    done -= {verdict.stray.port_id for verdict in kept}
    why = "it is behind an interim bridge"
    return kept, [Outcome(each, "unchanged", why) for each in sorted(done)]


def advice(verdicts: Sequence[Verdict]) -> dict[str, str]:
    """Say what makes each port's adoption last."""
    return {
        wiring.port_id: lasting.advice(stray, wiring)
        for stray, wiring, _ in verdicts
        if wiring
    }


def judge(
    snapshot: HostSnapshot, settings: config.Settings, per_port_bridge: bool
) -> list[Verdict]:
    """Say what becomes of each stray.

    :param per_port_bridge: that option of os-vif's own plugin is on.
    """
    strays = snapshot.strays
    uses = collections.Counter(each.port_id for each in strays if each.devices)

    def verdict(stray: Stray) -> Verdict:
        if stray.port_id and uses[stray.port_id] > 1:
            twice = "another NIC has the same port id: stop one of the guests"
            return Verdict(stray, obstacle=twice)
        if obstacle := _of_layout(stray, snapshot, per_port_bridge) or _of_ids(
            stray, snapshot
        ):
            return Verdict(stray, obstacle=obstacle)
        try:
            return Verdict(stray, _wiring_for(stray, snapshot, settings))
        except exceptions.InvalidVIFError as error:
            return Verdict(stray, obstacle=str(error))

    # An old link without a guest is ours to remove only if it is what an
    # interrupted adoption has left.
    return [
        verdict(stray)
        for stray in strays
        if stray.devices or stray.port_id in snapshot.nics
    ]


def _of_layout(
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
    if stray.is_xapis and not snapshot.has_xapi:
        return "XAPI would put it back at the next boot: set xenapi_url"
    if stray.layout is Layout.PER_PORT_BRIDGE and per_port_bridge:
        return (
            "os-vif would make its link again: first turn off "
            "per_port_bridge in [os_vif_ovs], and restart nova-compute"
        )
    if len(set(map(naming.nic_of, stray.devices))) > 1:
        return f"they are not one NIC's: {_AT_NEXT_BOOT}"
    return ""


def _of_ids(stray: Stray, snapshot: HostSnapshot) -> str:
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
    """A plug finds devices that carry no id only by their guest."""
    if not (stray.is_known_by_mac and stray.instance_id):
        return plugged
    return dataclasses.replace(
        plugged,
        instance_id=stray.instance_id,
        instance_name=stray.instance_name,
    )


def _wiring_for(
    stray: Stray, snapshot: HostSnapshot, settings: config.Settings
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

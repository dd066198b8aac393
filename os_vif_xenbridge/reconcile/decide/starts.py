# SPDX-License-Identifier: Apache-2.0
"""Attach a starting guest's device, or refuse the start."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import differences
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.reconcile import notes, wanted
from os_vif_xenbridge.reconcile.actions import Attach, Plug, Refuse, Take
from os_vif_xenbridge.reconcile.facts import Facts
from os_vif_xenbridge.reconcile.start import Holder, Start
from os_vif_xenbridge.xen import moved
from os_vif_xenbridge.xen.guest_config import BridgeKey


def attach(facts: Facts, start: Start) -> Attach | Refuse:
    try:
        _require_usable_port(start)
        plug = _checked_plug(facts, start)
        _require_free(facts, start, plug.wiring)
        if start.is_incoming:
            _require_network_after_move(facts, start)
        else:
            _require_only_copy(facts, start)
    except exceptions.XenbridgeError as error:
        return Refuse(error)
    plug = dataclasses.replace(
        plug,
        wiring=_with_guest(facts, start, plug.wiring),
        seeks_devices=False,
        opens_later=facts.role.opens_gates,
        expects_guest=True,
    )
    # A guest that resumes asks for its neighbours at once, and only once.
    is_tagged = facts.nic and facts.nic.vlan and plug.wiring.kind is Kind.OVS
    ends_detour = bool(is_tagged and facts.notes.moving_guest)
    note = _note(facts, start)
    return Attach(plug, start.device, start.first_name, note, ends_detour)


def binding(start: Start) -> Take | None:
    """Bind a port that no host has, or whose host has let its guest go."""
    answer, claim = start.answer, start.claim
    can_bind = answer and answer.has_live_agent and answer.may_write
    port = answer.port if answer and can_bind else None
    if not port or port.obstacle or port.mac != start.device.mac:
        return None
    # A host that only seems dead would go on writing to the guest's disks. So
    # that is enough only for a start that someone has decided on.
    is_free = (
        not port.host
        or claim.holder is Holder.RELEASED_IT
        or (claim.holder is Holder.DEAD and not claim.autostarts)
    )
    guest = start.device.instance_name
    return Take(port.id, holder=port.host, guest=guest) if is_free else None


def _require_usable_port(start: Start) -> None:
    if (answer := start.answer) is None:
        return
    port_id = start.key.port_id
    if (port := answer.port) is None:
        raise exceptions.ConflictError(
            f"neutron has no port {port_id}: correct the guest's bridge=, or "
            "make a new port"
        )
    if obstacle := port.obstacle:
        raise exceptions.ConflictError(f"port {port_id} {obstacle}")
    if port.host == answer.host and not port.can_be_wired:
        raise exceptions.ConflictError(
            f"neutron cannot bind port {port_id} to {port.host}: see that "
            "this host is connected to the port's network"
        )


def _checked_plug(facts: Facts, start: Start) -> Plug:
    found = facts.nic.wiring if facts.nic else None
    port = start.answer.port if start.answer else None
    if port:
        _require_mac(start, port.mac, is_from_neutron=True)
    plug = wanted.choose(
        start.request(found),
        found,
        start.bound,
        facts.firewall,
        facts.settings,
    )
    if found and not port:
        _require_mac(start, found.mac, is_from_neutron=False)
    if found and found.kind is not plug.wiring.kind and not plug.replaces:
        raise exceptions.ConflictError(
            f"port {facts.port_id} is plugged as {found.kind.value}, "
            f"which bridge {start.key} does not fit: give the guest "
            f"bridge={BridgeKey.from_wiring(found)}, or unplug the port"
        )
    return plug


def _require_mac(start: Start, mac: str, is_from_neutron: bool) -> None:
    """Neutron's port security would drop every frame from another address."""
    port_id, own = start.key.port_id, start.device.mac
    if own == mac:
        return
    remedy = f"give the guest mac={mac}"
    if not is_from_neutron:
        remedy += (
            ", or if neutron has the guest's address, run 'xenbridge plug "
            f"--port {port_id} --mac {own}'"
        )
    raise exceptions.ConflictError(
        f"port {port_id} has MAC address {mac}, but the guest's NIC has "
        f"{own}: {remedy}"
    )


def _require_free(facts: Facts, start: Start, wiring: Wiring) -> None:
    uuid = start.device.domain_uuid
    # A device can outlive its domain's keys in xenstore for a moment.
    for device in (each for each in facts.users if each.bridge_key):
        if device.domain_uuid != uuid:
            raise differences.other_instance(
                dataclasses.replace(wiring, instance_id=uuid),
                f"{device.domain_uuid} ({device.instance_name})",
                [device.name],
            ).as_error()


def _require_network_after_move(facts: Facts, start: Start) -> None:
    """After a refusal, xl resumes the guest on the source."""
    uplink = facts.nic.link.uplink if facts.nic else None
    has_network = (uplink and uplink.is_wired) or facts.users
    if start.is_neutron_down and not has_network:
        raise exceptions.UnavailableError(
            f"neutron cannot be asked, so port {facts.port_id} cannot move "
            "here: the guest stays where it has a network"
        )
    if (
        start.other_host
        and start.answer
        and not (start.answer.may_write or has_network)
    ):
        raise exceptions.ConflictError(
            f"this host's credentials may only watch, so port {facts.port_id} "
            "cannot move here: the guest stays where it has a network"
        )
    port, uuid = start.answer and start.answer.port, start.device.domain_uuid
    # 'xenbridge migrate' has seen the guest run on the port.
    is_unchecked = start.other_host and not facts.notes.arrival
    if port and is_unchecked and port.names_other_instance(uuid):
        raise exceptions.ConflictError(
            f"port {port.id} belongs to instance {port.device_id} on "
            f"{port.host}, and not to {uuid}: if it is this guest's, move it "
            "with 'xenbridge migrate'"
        )


def _require_only_copy(facts: Facts, start: Start) -> None:
    claim, holder = start.claim, start.claim.holder
    if start.belongs_to_nova or (
        claim.lives_here and holder not in (Holder.RUNS_IT, Holder.SENDS_IT)
    ):
        return
    if start.other_host:
        which = holder.about(f"{start.other_host}, which", claim.detail)
        cause = f"port {facts.port_id} is bound to {which}"
    # With no credentials, only a start at boot is nobody's decision.
    elif facts.notes.has_moved_away and (
        facts.has_credentials or claim.autostarts
    ):
        cause = "it has moved to another host"
    else:
        return
    guest = start.device.instance_name
    raise moved.refusal(guest, cause, claim.unlisted_ports)


def _with_guest(facts: Facts, start: Start, wiring: Wiring) -> Wiring:
    """Return the wiring, with the starting guest in its mark."""
    uuid, name = start.device.domain_uuid, start.device.instance_name
    # A guest with no uuid= has a new one at each start. The mark keeps the
    # first, so that the next start has nothing to write.
    if name == wiring.instance_name or (facts.nic and facts.nic.devices):
        return wiring
    return dataclasses.replace(wiring, instance_id=uuid, instance_name=name)


def _note(facts: Facts, start: Start) -> notes.Note | None:
    uuid, key = start.device.domain_uuid, facts.settings.hypervisor_key
    if not facts.has_credentials or start.belongs_to_nova:
        return None
    if start.is_incoming:
        return notes.Note(notes.Kind.ARRIVAL, uuid, facts.port_id)
    is_unchecked = start.is_neutron_down or facts.is_neutron_down
    if is_unchecked and not facts.notes.used:
        return notes.Note(notes.Kind.UNCHECKED, key, facts.port_id)
    return None

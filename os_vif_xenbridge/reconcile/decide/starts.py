# SPDX-License-Identifier: Apache-2.0
"""Attach a starting guest's device, or refuse the start."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import differences
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.reconcile import notes, wanted
from os_vif_xenbridge.reconcile.actions import Attach, Plug, Refuse, Take
from os_vif_xenbridge.reconcile.facts import Facts
from os_vif_xenbridge.reconcile.start import Start
from os_vif_xenbridge.xen.guest_config import BridgeKey


def attach(facts: Facts, start: Start) -> Attach | Refuse:
    try:
        _require_usable_port(start)
        plug = _checked_plug(facts, start)
        _require_free(facts, start, plug.wiring)
        _require_network_after_move(facts, start)
    except exceptions.XenbridgeError as error:
        return Refuse(error)
    plug = dataclasses.replace(
        plug,
        wiring=_with_guest(facts, start, plug.wiring),
        seeks_devices=False,
        opens_later=facts.role.opens_gates,
        expects_guest=True,
    )
    return Attach(plug, start.device, start.first_name, _note(start))


def binding(start: Start) -> Take | None:
    """Bind a guest's port that no host has. Its move binds any other."""
    answer = start.answer
    port = answer.port if answer and answer.has_live_agent else None
    is_free = port and not port.host and not port.obstacle
    if port and is_free and port.mac == start.device.mac:
        return Take(port.id)
    return None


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
    if start.is_incoming and start.is_neutron_down and not has_network:
        raise exceptions.UnavailableError(
            f"neutron does not answer, so port {facts.port_id} cannot move "
            "here: the guest stays where it has a network"
        )


def _with_guest(facts: Facts, start: Start, wiring: Wiring) -> Wiring:
    """Return the wiring, with the starting guest in its mark."""
    uuid, name = start.device.domain_uuid, start.device.instance_name
    # A guest with no uuid= has a new one at each start. The mark keeps the
    # first, so that the next start has nothing to write.
    if name == wiring.instance_name or (facts.nic and facts.nic.devices):
        return wiring
    return dataclasses.replace(wiring, instance_id=uuid, instance_name=name)


def _note(start: Start) -> notes.Note | None:
    if not (start.is_incoming or start.may_be_incoming):
        return None
    kind = notes.Kind.ARRIVAL if start.is_incoming else notes.Kind.START
    return notes.Note(kind, start.device.domain_uuid, start.key.port_id)

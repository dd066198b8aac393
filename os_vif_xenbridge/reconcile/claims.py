# SPDX-License-Identifier: Apache-2.0
"""Find out whether a starting guest may run on another host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
import dataclasses
import socket

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.neutron import bindings, hostname
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.actions import Reclaim, Take
from os_vif_xenbridge.reconcile.start import Claim, Holder, Start
from os_vif_xenbridge.xen import (
    autostart,
    domains,
    guest_config,
    moved,
    xenstore,
)
from os_vif_xenbridge.xen.xenstore import Guest

AskHolder = Callable[[str, Guest, Sequence[str], float], tuple[Holder, str]]
"""Asks a host to release a guest and its ports, within so many seconds."""

_SECONDS = 30


def with_claim(
    start: Start, access: Access, ask_holder: AskHolder, deadline: Deadline
) -> Start:
    """Add the slow facts, if the guest is in doubt. Few guests are."""
    port = start.answer.port if start.answer else None
    if start.is_incoming and port and start.other_host:
        if not notes.is_expected(start.device.domain_uuid):
            bindings.require_bindable(access.client(), port)
        return start
    is_in_doubt = start.other_host or moved.is_noted(start.key.port_id)
    if start.is_incoming or start.belongs_to_nova or not is_in_doubt:
        return start
    claim = _local_claim(start, access, deadline)
    if start.other_host and claim.may_take_port:
        holder, detail = _holder(start, access, ask_holder, deadline)
        claim = claim._replace(holder=holder, detail=detail)
    # Until libvirt calls our hook, only the source knows of its migration.
    is_incoming = claim.holder is Holder.SENDS_IT and (
        domains.has_libvirt() and not moved.libvirt_calls_our_hook()
    )
    return dataclasses.replace(start, claim=claim, is_incoming=is_incoming)


def reclaim(action: Reclaim, neutron: Neutron, ask_holder: AskHolder) -> None:
    port_id, host = action.unchecked.port_id, action.holder
    if host:
        holder, detail = ask_holder(host, action.guest, [port_id], _SECONDS)
        if holder is not Holder.RELEASED_IT:
            if holder not in (Holder.UNREACHABLE, Holder.UNKNOWN):
                notes.forget(action.unchecked)
            raise exceptions.ConflictError(
                f"its guest runs here, but {holder.about(host, detail)}"
            )
    Take(port_id, holder=host).run(neutron)
    notes.forget(action.unchecked)


def _local_claim(start: Start, access: Access, deadline: Deadline) -> Claim:
    guest = start.device.instance_name
    domain = domains.find(start.device.domain_uuid)
    # This host's options may hold another host's name.
    is_own_host = hostname.is_same_host(start.other_host, socket.gethostname())
    if is_own_host or (domain and domain.is_running):
        return Claim(lives_here=True, may_take_port=False)
    listed = {*autostart.ports_of(guest), *moved.keys_of(guest)}
    port_ids = {start.key.port_id, *_ports_of(domain, deadline)}
    lives_here = bool(start.other_host) and _has_any_here(
        access, port_ids | listed
    )
    autostarts = autostart.is_set(guest)
    # Its file may still name a port that was given to another host.
    has_stayed = autostarts and not moved.is_noted(start.key.port_id)
    return Claim(
        lives_here=lives_here,
        may_take_port=not (lives_here and has_stayed),
        autostarts=autostarts,
        unlisted_ports=sorted(port_ids - listed),
    )


def _holder(
    start: Start, access: Access, ask_holder: AskHolder, deadline: Deadline
) -> tuple[Holder, str]:
    assert start.answer and start.answer.port
    port, neutron = start.answer.port, access.client()
    if port.names_other_instance(start.device.domain_uuid):
        return Holder.REFUSES, f"the port is instance {port.device_id}'s"
    if port.mac != start.device.mac:
        return Holder.REFUSES, f"the port has MAC address {port.mac}"
    try:
        # Otherwise neither host could start the guest.
        bindings.require_bindable(neutron, port)
    except exceptions.XenbridgeError as error:
        return Holder.UNKNOWN, str(error)
    guest = Guest(start.device.domain_uuid, start.device.instance_name)
    seconds = deadline.remaining() / 2
    holder, detail = ask_holder(port.host, guest, [port.id], seconds)
    is_dead = holder is Holder.UNREACHABLE and neutron.is_dead(port.host)
    return Holder.DEAD if is_dead else holder, detail


def _ports_of(domain: domains.Domain | None, deadline: Deadline) -> list[str]:
    if domain is None:
        return []
    bridges = xenstore.nic_keys(domain.domid, "bridge", deadline)
    return [*filter(None, map(guest_config.port_in, bridges))]


def _has_any_here(access: Access, port_ids: set[str]) -> bool:
    neutron = access.client()
    kept = [each for each in port_ids if not moved.is_noted(each)]
    return any(p.host == neutron.host for p in neutron.ports_with("id", kept))

# SPDX-License-Identifier: Apache-2.0
"""The rules that keep a port with a guest that moves.

One rule makes every failure safe: a port's binding follows its guest, and
moves only when the guest is seen to run on the target.
"""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from os_vif_xenbridge.backend import Reason
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.pool import PoolGuest
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile import notes, wanted
from os_vif_xenbridge.reconcile.actions import (
    Action,
    Announce,
    CancelArrival,
    CancelDeparture,
    ChangeNotes,
    Plug,
    Take,
    Unplug,
    Unshare,
    Wait,
)
from os_vif_xenbridge.reconcile.decide import waits
from os_vif_xenbridge.reconcile.facts import Domain, Facts, Role
from os_vif_xenbridge.reconcile.notes import Note

_Findings = Sequence[Difference]

# A guest that reboots has no domain for a moment.
_SECONDS_WITHOUT_A_DOMAIN = 5
# Most guests that leave a port have only stopped. After this time, the regular
# comparison with neutron is enough.
_SECONDS_OF_ASKING_AFTER_A_GUEST = 60
_SECONDS_TO_BECOME_ACTIVE = 30
_RUNS = (Domain.RUNNING, Domain.MIGRATED)
_HAS_MOVER = Wait(1, "another process is moving its guest")
_NO_ANSWER = "neutron has not answered"
_UNPLUGGED = "unplugged after its move"


def libvirt_start(facts: Facts, findings: _Findings) -> Action | None:
    """Only once a guest runs does libvirt tell a move from a start."""
    if (note := facts.notes.start) is None:
        return None
    if facts.notes.arrival or facts.domain in (Domain.RUNNING, Domain.ABSENT):
        return ChangeNotes(forget=note)
    if facts.domain is Domain.MIGRATED:
        return ChangeNotes(note._replace(kind=notes.Kind.ARRIVAL), note)
    return waits.again(facts, "its guest does not run yet", at_least=0.25)


def arrival(facts: Facts, findings: _Findings) -> Action | None:
    """Finish or undo a move to this host."""
    if (note := facts.notes.arrival) is None:
        return None
    if facts.notes.has_mover and facts.role is not Role.MOVER:
        return _HAS_MOVER
    # A mover knows whether the toolstack has yet to begin.
    if facts.domain is Domain.ABSENT and facts.role is Role.DAEMON:
        return _undo_arrival(facts, note)
    if facts.domain not in _RUNS:
        return waits.again(facts, "its guest does not run here")
    if (nic := facts.nic) is None:
        return None if facts.lost else ChangeNotes(forget=note)
    # That is all that the guest needs, if its port is wired already.
    if facts.is_gate_open and not facts.is_announced:
        return Announce(nic.wiring)
    answer = facts.current_answer
    if not (answer and answer.has_live_agent):
        lack = "neutron's agent on this host is dead" if answer else _NO_ANSWER
        return waits.for_neutron(facts, lack)
    return _finish_arrival(facts, note, nic, answer)


def departure(facts: Facts, findings: _Findings) -> Action | None:
    """Undo a move from this host that its command has left unfinished."""
    if (note := facts.notes.departure) is None or facts.notes.arrival:
        return None
    if facts.notes.has_mover:
        return _HAS_MOVER
    if facts.domain is Domain.ABSENT:
        return None
    if facts.domain not in _RUNS:
        return waits.again(facts, "its guest does not run", at_least=0.5)
    # The target may have announced the guest.
    if facts.nic and not facts.is_announced:
        return Announce(facts.nic.wiring)
    if not facts.current_answer:
        return waits.for_neutron(facts, _NO_ANSWER)
    return CancelDeparture(note)


def release(facts: Facts, findings: _Findings) -> Action | None:
    """Unplug a port whose xl or libvirt guest has gone to another host.

    Until then the OVS agent hands this host's frames to the empty uplink.
    """
    nic, noted = facts.nic, facts.notes
    if (
        not (nic and (noted.used or noted.departure) and facts.has_credentials)
        or (nic.is_in_use or noted.arrival or noted.has_mover)
        or (facts.belongs_to_nova or facts.settings.xenapi_url)
    ):
        return None
    if _has_left(facts.current_answer):
        return Unplug(nic.wiring, Reason.MOVED, True, _UNPLUGGED)
    if facts.unchanged_for < _SECONDS_OF_ASKING_AFTER_A_GUEST:
        return waits.for_neutron(facts, "its guest may have moved", at_least=1)
    return None


def follow_vm(facts: Facts, findings: _Findings) -> Action | None:
    """Keep a port with its pool's VM, through a host's reboot and a move."""
    if not (facts.settings.is_pool_without_nova and facts.has_credentials):
        return None
    answer, guest, nic = facts.current_answer, facts.pool_guest, facts.nic
    if answer is None:
        has_left = nic and facts.notes.used and not nic.is_in_use
        is_due = (
            facts.may_follow_its_vm or has_left or (nic and not facts.answer)
        )
        return waits.for_neutron(facts, _NO_ANSWER) if is_due else None
    if not (answer.port and answer.has_live_agent):
        return None
    if nic is None:
        return _plug_for_vm(facts, answer, guest) if guest else None
    if guest and facts.is_bound_to_other_member:
        if guest.is_here and nic.xapi.runs_here:
            return Take(facts.port_id)
        if guest.is_elsewhere and facts.notes.used and _has_left(answer):
            return Unplug(nic.wiring, Reason.MOVED, summary=_UNPLUGGED)
    is_young = facts.unchanged_for < _SECONDS_OF_ASKING_AFTER_A_GUEST
    if is_young and facts.notes.used and not nic.is_in_use:
        return waits.for_neutron(facts, "its VM may have moved", at_least=1)
    return None


def _has_left(answer: Answer | None) -> bool:
    """Return True if the port is another host's, and is not coming back."""
    return bool(
        answer
        and answer.port
        and answer.has_live_agent
        and answer.is_bound_elsewhere
        and bindings.destination(answer.port) != answer.host
    )


def _undo_arrival(facts: Facts, note: Note) -> Action:
    left = _SECONDS_WITHOUT_A_DOMAIN - facts.unchanged_for
    if left > 0 and facts.nic:
        return Wait(left, "its guest has no domain")
    # This goes first, since an empty uplink takes this host's frames.
    if facts.nic and not facts.nic.is_in_use:
        return Unplug(facts.nic.wiring)
    if not facts.current_answer:
        return waits.for_neutron(facts, _NO_ANSWER)
    return CancelArrival(note)


def _finish_arrival(
    facts: Facts, note: Note, nic: Nic, answer: Answer
) -> Action:
    bound_for = facts.notes.bound_for
    port = answer.port
    if port is None or (bound_for is not None and port.host != answer.host):
        # Someone has deleted the port, or given it to another host since.
        return ChangeNotes(forget=note)
    if bound_for is None:
        return Take(port.id, note)
    if answer.bound_here and (plug := _plug_as_bound(facts, nic, port)):
        return plug
    return _await_active(facts, note, nic, port, bound_for)


def _await_active(
    facts: Facts, note: Note, nic: Nic, port: NeutronPort, bound_for: float
) -> Action:
    is_active = port.status == "ACTIVE" or not port.is_enabled
    if not is_active and bound_for > _SECONDS_TO_BECOME_ACTIVE:
        return Take(port.id, note)
    if port.is_enabled and not facts.is_gate_open:
        return waits.again(facts, "neutron has not wired and filtered it")
    if not is_active:
        return waits.for_neutron(facts, f"it is still {port.status}")
    # The agent may have taken the port away for one of its rounds.
    if facts.announcement_age > facts.answer_age:
        return Announce(nic.wiring)
    return ChangeNotes(forget=note, summary="its move is finished")


def _plug_as_bound(facts: Facts, nic: Nic, port: NeutronPort) -> Plug | None:
    """Follow the binding, which may name a trunk or another kind."""
    found = nic.wiring
    request = wanted.PlugRequest(port_id=port.id, mac=found.mac)
    plug = wanted.choose(request, found, port, facts.firewall, facts.settings)
    if not plug.replaces:
        bridge = wanted.bridge_for(found.integration_bridge, port.bridges[0])
        plug = Plug(dataclasses.replace(found, integration_bridge=bridge))
    if plug.wiring == found and (nic.link.uplink or not found.needs_ovs):
        return None
    return dataclasses.replace(plug, opens_later=True)


def _plug_for_vm(
    facts: Facts, answer: Answer, guest: PoolGuest
) -> Action | None:
    port = answer.bound_here
    if port is None or guest.is_elsewhere:
        return None
    # The agent does not wire a new uplink for a port that is leaving.
    if bindings.destination(port):
        return Unshare(port.id)
    request = wanted.request_for_vm(port, guest, answer.mtu)
    plug = wanted.choose(request, None, port, facts.firewall, facts.settings)
    # As a repair, it also puts a running guest's devices back.
    return dataclasses.replace(
        plug, repairs=(), opens_later=True, summary="plugged again"
    )

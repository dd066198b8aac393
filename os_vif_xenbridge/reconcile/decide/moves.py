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
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import DEAD_VLAN, Kind
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile import wanted
from os_vif_xenbridge.reconcile.actions import (
    Action,
    Announce,
    CancelArrival,
    CancelDeparture,
    ChangeNotes,
    Detour,
    Plug,
    Reclaim,
    Take,
    Unplug,
    Unshare,
    Wait,
)
from os_vif_xenbridge.reconcile.decide import waits
from os_vif_xenbridge.reconcile.facts import Domain, Facts, Role
from os_vif_xenbridge.reconcile.notes import Note
from os_vif_xenbridge.xen.xenstore import Guest

_Findings = Sequence[Difference]

# A guest that reboots has no domain for a moment.
_SECONDS_WITHOUT_A_DOMAIN = 5
# Most guests that leave a port have only stopped. After this time, the regular
# comparison with neutron is enough.
_SECONDS_OF_ASKING_AFTER_A_GUEST = 60
_SECONDS_TO_BECOME_ACTIVE = 30
_SECONDS_TO_BECOME_ACTIVE_UNDER_OVN = 5
# The toolstack unpauses a guest, or takes it back, well within this time.
_SECONDS_OF_A_LASTING_PAUSE = 5
_SECONDS_TO_RENEW_A_DETOUR = Detour.SECONDS / 3
_HAS_MOVER = Wait(1, "another process is moving its guest")
_NO_ANSWER = "neutron has not answered"
_UNPLUGGED = "unplugged after its move"


def detour(facts: Facts, findings: _Findings) -> Action | None:
    """Let this host's guests reach a guest that is wired here, and is away.

    The openvswitch firewall hands their frames straight to its empty uplink.
    """
    nic, noted = facts.nic, facts.notes
    if nic is None or facts.settings.xenapi_url:
        return None
    if nic.is_in_use:
        is_on = facts.detour_age < Detour.SECONDS
        return Detour(nic.wiring, is_wanted=False) if is_on else None
    is_away = noted.moving_guest or (noted.has_moved_away and noted.used)
    is_tagged = nic.vlan not in (None, DEAD_VLAN)
    if not (is_away and is_tagged and nic.wiring.kind is Kind.OVS):
        return None
    away = Detour(nic.wiring, is_wanted=True, has_left=not noted.arrival)
    return keep_up(facts, away)


def keep_up(facts: Facts, detour: Detour) -> Action:
    """Renew a detour before it expires."""
    # The port's tag may have changed. Or a new agent has deleted the detour,
    # as it does with all foreign flows once it has wired its first port.
    is_old = facts.detour_age > facts.unchanged_for
    if is_old or facts.detour_age >= _SECONDS_TO_RENEW_A_DETOUR:
        return detour
    left = _SECONDS_TO_RENEW_A_DETOUR - facts.detour_age
    return Wait(left, "its guest is on another host")


def arrival(facts: Facts, findings: _Findings) -> Action | None:
    """Finish or undo a move to this host."""
    if (note := facts.notes.arrival) is None:
        return None
    if facts.notes.has_mover and facts.role is not Role.MOVER:
        return _HAS_MOVER
    # A mover knows whether the toolstack has yet to begin.
    if facts.domain is Domain.ABSENT and facts.role is Role.DAEMON:
        return _undo_arrival(facts, note)
    if not _is_here(facts):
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
    if not _is_here(facts):
        return waits.again(facts, "its guest does not run", at_least=0.5)
    # The target may have announced the guest.
    if facts.nic and not facts.is_announced:
        return Announce(facts.nic.wiring)
    if not facts.current_answer:
        return waits.for_neutron(facts, _NO_ANSWER)
    return CancelDeparture(note)


def unchecked_start(facts: Facts, findings: _Findings) -> Action | None:
    """Do what a start could not do while neutron was down."""
    nic, answer = facts.nic, facts.current_answer
    if (note := facts.notes.unchecked) is None:
        return None
    if not (answer and answer.has_live_agent):
        return waits.for_neutron(facts, _NO_ANSWER)
    port, devices = answer.port, nic.all_devices if nic else []
    if not (port and devices and (answer.is_bound_elsewhere or not port.host)):
        return ChangeNotes(forget=note)
    guest = Guest(devices[0].domain_uuid, devices[0].instance_name)
    is_its_own = port.mac == devices[0].mac and not (
        port.obstacle or port.names_other_instance(guest.uuid)
    )
    if not (is_its_own and guest.uuid and answer.may_write):
        return ChangeNotes(forget=note)
    return Reclaim(note, guest, port.host)


def old_share(facts: Facts, findings: _Findings) -> Action | None:
    """End a share whose move nobody remembers, as after a reboot."""
    answer, noted = facts.current_answer, facts.notes
    port = answer.bound_here if answer and answer.may_write else None
    if noted.moving_guest or noted.has_moved_away or facts.settings.xenapi_url:
        return None
    if port and bindings.is_ours(port) and bindings.destination(port):
        return Unshare(port.id)
    return None


def release(facts: Facts, findings: _Findings) -> Action | None:
    """Unplug a port whose xl or libvirt guest has gone to another host.

    Until then the OVS agent hands this host's frames to the empty uplink.
    """
    nic, noted = facts.nic, facts.notes
    has_run_here = noted.used or noted.departure or noted.has_moved_away
    if (
        not (nic and has_run_here and facts.has_credentials)
        or (nic.is_in_use or noted.arrival or noted.has_mover)
        or (facts.belongs_to_nova or facts.settings.xenapi_url)
    ):
        return None
    if _has_left(facts.current_answer):
        return Unplug(nic.wiring, Reason.MOVED, _UNPLUGGED)
    if facts.unchanged_for < _SECONDS_OF_ASKING_AFTER_A_GUEST:
        return waits.for_neutron(facts, "its guest may have moved", at_least=1)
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


def _is_here(facts: Facts) -> bool:
    """Return True if the guest runs here, or has been left paused here."""
    return facts.domain is Domain.RUNNING or (
        facts.domain is Domain.PAUSED
        and facts.unchanged_for > _SECONDS_OF_A_LASTING_PAUSE
        and bool(facts.nic and facts.nic.is_in_use)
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
    port = answer.port if answer.may_write else None
    if port is None or (bound_for is not None and port.host != answer.host):
        # The port is not ours to bind, or someone has moved it on since.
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
    if not is_active and _has_missed_ovns_claim(facts, nic, bound_for):
        summary = "plugged again, so that neutron sets it ACTIVE"
        return Plug(
            nic.wiring, opens_later=True, renews_uplink=True, summary=summary
        )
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


def _has_missed_ovns_claim(facts: Facts, nic: Nic, bound_for: float) -> bool:
    """Neutron sets a port DOWN as it moves the binding.

    Its OVN driver sets it ACTIVE again only if the source lets go before the
    target claims it (`PortBindingChassisUpdateEvent`), or at a new claim.
    """
    waited = min(bound_for, facts.unchanged_for) - facts.answer_age
    return (
        nic.link.manager is Manager.OVN
        and facts.is_gate_open
        and waited > _SECONDS_TO_BECOME_ACTIVE_UNDER_OVN
    )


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

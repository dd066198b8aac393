# SPDX-License-Identifier: Apache-2.0
"""The rules that keep a port working where it is."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import SHUT, Kind, LinkType, Wiring
from os_vif_xenbridge.reconcile import notes, wanted
from os_vif_xenbridge.reconcile.actions import (
    Action,
    Announce,
    ChangeNotes,
    Plug,
    Refuse,
    SetGate,
    Wait,
)
from os_vif_xenbridge.reconcile.decide import waits
from os_vif_xenbridge.reconcile.facts import Facts, Role
from os_vif_xenbridge.reconcile.findings import neutron_port, port
from os_vif_xenbridge.reconcile.start import Start
from os_vif_xenbridge.xen.guest_config import BridgeKey

_Findings = Sequence[Difference]

# Xen's scripts take no lock of ours, and their steps look like damage.
_SECONDS_OF_LASTING_DAMAGE = 0.2
_SECONDS_FOR_AN_ANSWER = 8
_SECONDS_WITHOUT_RULES = 0.5
_SECONDS_AT_A_GATE = 30
# Someone has taken the port from its guest on purpose.
_DELIBERATE = (Code.PORT_DELETED, Code.NOT_BOUND_HERE, Code.DETACHED)
# An idle port may be half unplugged, so only these are worth a plug.
_URGENT_WHEN_IDLE = (Code.OUTDATED, Code.SECOND_VM, Code.STALE_ROW)


def announce(facts: Facts, findings: _Findings) -> Action | None:
    """Tell the network where a guest is, when its Xen device comes up.

    After a migration the network still sends the guest's frames to the old
    host. A guest without PV drivers says nothing, and OVN waits for a RARP,
    which Xen's PV drivers never send. A start cannot be told from a migration,
    so each gets one. KVM's devices get none: they are up while the guest still
    runs elsewhere.
    """
    nic = facts.nic
    if facts.has_come_up and nic and nic.devices and nic.link.gate != SHUT:
        return Announce(nic.wiring)
    return None


def gate(facts: Facts, findings: _Findings) -> Action | None:
    """Let a guest's frames pass only while neutron filters its port."""
    nic = facts.nic
    if not (nic and nic.proof):
        return None
    # The agent may be just about to write its rules.
    left = _SECONDS_WITHOUT_RULES - facts.unchanged_for
    if nic.proof.is_expiring and left > 0:
        return Wait(left, nic.proof.lack)
    if nic.proof.gate != nic.link.gate and _has_gate(nic):
        return SetGate(nic.wiring, nic.proof.gate)
    if nic.proof.needs_new_uplink and _can_be_plugged(facts, nic):
        if left > 0:
            return Wait(left, nic.proof.lack)
        return _repair(facts, nic.wiring, [port.gate_shut(nic)])
    if nic.wiring.has_port_security and not (facts.answer or facts.placement):
        return waits.for_neutron(facts, "neutron has not answered yet")
    if nic.proof.lack and not facts.is_gate_open:
        # A new proof ends this wait. An unplug may leave the proof as it is.
        return Wait(_SECONDS_AT_A_GATE, nic.proof.lack)
    return None


def _has_gate(nic: Nic) -> bool:
    name = nic.wiring.inner_end
    return not any(
        each.code is Code.MISSING and each.subject.endswith(name)
        for each in nic.differences
    )


def link_type(facts: Facts, findings: _Findings) -> Action | None:
    """A limit, a mirror and OVN need a veth. Any of them can come later."""
    if facts.nic is None or facts.settings.is_remote:
        return None
    link = facts.nic.link
    is_due = (
        link.has_limit_on_patch
        or link.has_mirror_on_patch
        or link.is_hidden_from_mirror
        or (link.is_patch_under_ovn and _may_choose_link(facts))
    )
    is_damaged = facts.role is Role.DAEMON and _due(facts, facts.nic, findings)
    if is_due and not is_damaged:
        return Plug(facts.nic.wiring, opens_later=True)
    return None


def _may_choose_link(facts: Facts) -> bool:
    # Nova plugs each of its ports as it starts, and may have no helper.
    is_chosen = facts.settings.link_type == LinkType.PATCH
    return facts.role is Role.DAEMON and not is_chosen


def repair(facts: Facts, findings: _Findings) -> Action | None:
    """Make the repairs that are safe with no operator present."""
    nic = facts.nic
    if nic is None or facts.notes.arrival:
        return None
    if not (due := _due(facts, nic, findings)):
        return None
    return _after_settling(facts) or _repair(facts, _right(facts, nic), due)


def repair_on_request(facts: Facts, findings: _Findings) -> Action | None:
    if (nic := facts.nic) is None:
        return None
    if port.is_disabled(facts) and nic.link.uplink_is_down:
        # A plug would replace the device, and so enable the port for a moment.
        return Refuse(exceptions.ConflictError("neutron has disabled it"))
    if any(f.code is Code.WRONG_KIND and f.is_repairable for f in findings):
        found = nic.wiring
        request = wanted.PlugRequest(port_id=facts.port_id, mac=found.mac)
        return wanted.choose(
            request, found, None, facts.firewall, facts.settings
        )
    return _repair(facts, _right(facts, nic), findings)


def restore(facts: Facts, findings: _Findings) -> Action | None:
    """Plug a running guest's port whose marks are lost, as with conf.db."""
    if not facts.lost or not all(each.is_repairable for each in findings):
        return None
    if facts.role is Role.DAEMON:
        has_waited = facts.unchanged_for > _SECONDS_FOR_AN_ANSWER
        may_ask = facts.has_credentials and not facts.is_neutron_down
        if may_ask and not (facts.current_answer or has_waited):
            return waits.for_neutron(facts, "neutron has not answered yet")
        if wait := _after_settling(facts):
            return wait
    try:
        return _repair(facts, _from_xenstore(facts), findings)
    except exceptions.XenbridgeError as error:
        return Refuse(error)


def refresh_answer(facts: Facts, findings: _Findings) -> Action | None:
    """Ask neutron again if an old answer shows a fault."""
    if facts.current_answer or facts.is_neutron_down:
        return None
    has_faults = (facts.nic or facts.lost) and (
        neutron_port.binding_faults(facts) or neutron_port.wiring_faults(facts)
    )
    if has_faults:
        return waits.for_neutron(facts, "neutron's answer is old")
    return None


def keep_notes(facts: Facts, findings: _Findings) -> Action | None:
    nic, noted = facts.nic, facts.notes
    if noted.unplugged and (nic or not facts.lost):
        return ChangeNotes(forget=noted.unplugged)
    if noted.used and not (nic or facts.lost):
        return ChangeNotes(forget=noted.used)
    is_new_use = nic and nic.is_in_use and not (noted.used or noted.arrival)
    if not (is_new_use and facts.has_credentials) or facts.belongs_to_nova:
        return None
    if facts.answer is None and not facts.is_neutron_down:
        return waits.for_neutron(facts, "neutron has not answered yet")
    # So no port leaves a host whose options hold another host's name.
    if facts.answer and facts.answer.bound_here:
        key = facts.settings.hypervisor_key
        return ChangeNotes(notes.Note(notes.Kind.USED, key, facts.port_id))
    return None


def _can_be_plugged(facts: Facts, nic: Nic) -> bool:
    return all(each.is_repairable for each in nic.differences) and not (
        (facts.is_vswitchd_down and nic.wiring.needs_ovs)
        # That is how the linuxbridge agent disables a port.
        or (nic.link.uplink_is_down and nic.wiring.kind is Kind.LINUX_BRIDGE)
    )


def _due(facts: Facts, nic: Nic, findings: _Findings) -> list[Difference]:
    is_deliberate = any(each.code in _DELIBERATE for each in findings)
    if is_deliberate or not _can_be_plugged(facts, nic):
        return []
    return [
        each
        for each in findings
        if each.is_repairable
        and (nic.is_in_use or each.code in _URGENT_WHEN_IDLE)
        # A conversion removes the marks, so a crash would lose the port.
        and each.code is not Code.WRONG_KIND
    ]


def _after_settling(facts: Facts) -> Wait | None:
    left = _SECONDS_OF_LASTING_DAMAGE - facts.unchanged_for
    return Wait(left, "it has only just changed") if left > 0 else None


def _repair(facts: Facts, wiring: Wiring, findings: _Findings) -> Plug:
    proof = facts.nic.proof if facts.nic else None
    return Plug(
        wiring,
        repairs=tuple(findings),
        opens_later=facts.role.opens_gates,
        renews_uplink=bool(proof and proof.needs_new_uplink),
        summary="repaired: " + ". ".join(map(str, findings)),
    )


def _right(facts: Facts, nic: Nic) -> Wiring:
    """Return the wiring as neutron wants it, or else as it is marked."""
    faults = neutron_port.findings(facts)
    is_outdated = any(
        each.code is Code.OUTDATED and each.is_repairable for each in faults
    )
    if is_outdated and (answer := facts.current_answer):
        return wanted.as_neutron_has_it(nic.wiring, answer)
    return nic.wiring


def _from_xenstore(facts: Facts) -> Wiring:
    """Return the wiring that the guest would get if it started now."""
    device = facts.lost[0]
    key = BridgeKey.parse(device.bridge_key)
    start = Start(
        # The script has set the device's MTU, and the daemon has kept it so.
        key=dataclasses.replace(key, mtu=device.mtu or key.mtu),
        device=device,
        first_name=device.name,
        answer=facts.current_answer,
    )
    request = dataclasses.replace(
        start.request(None),
        instance_id=device.domain_uuid,
        name=device.instance_name,
    )
    return wanted.choose(
        request, None, start.bound, facts.firewall, facts.settings
    ).wiring

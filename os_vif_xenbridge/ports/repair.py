# SPDX-License-Identifier: Apache-2.0
"""Fix what `check` finds, using the marks on the host and xenstore."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.outcomes import FAILED, SKIPPED, Outcome
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.ports import batch, lookup
from os_vif_xenbridge.reconcile import survey
from os_vif_xenbridge.reconcile.actions import Plug, Refuse
from os_vif_xenbridge.reconcile.decide import decide
from os_vif_xenbridge.reconcile.facts import Facts
from os_vif_xenbridge.reconcile.findings import host as host_findings
from os_vif_xenbridge.reconcile.findings import neutron_port
from os_vif_xenbridge.reconcile.survey import Survey

_REPAIRED = "repaired"
# The second snapshot lacks these, because neutron is asked only once.
_FROM_NEUTRON = (
    Code.NEUTRON_UNKNOWN,
    Code.NOT_BOUND_HERE,
    Code.OUTDATED,
    Code.PORT_DELETED,
    Code.WRONG_KIND,
)


def repair(
    host: Host, before: Survey, names: Sequence[str], dry_run: bool
) -> list[Outcome]:
    """Repair the named ports, or else every port with a finding."""
    snapshot, verdicts = before.snapshot, before.verdicts

    def step(port_id: str) -> Outcome:
        facts, found, action = verdicts[port_id]
        if dry_run or action is None:
            left = [each for each in found if not each.is_repairable]
            return _outcome(port_id, "would-repair", found, left)
        if snapshot.vswitchd_fault and _needs_ovs(snapshot, port_id):
            return Outcome(port_id, FAILED, "ovs-vswitchd is not running")
        with host.locked(port_id):
            return _repair_port(host, facts, found)

    named = [p for name in names for p in _ports_called(snapshot, name)]
    faulty = (p for p, verdict in verdicts.items() if verdict.findings)
    outcomes = batch.each(named or faulty, step)
    after = before
    if any(outcome.result == _REPAIRED for outcome in outcomes):
        after = survey.for_operator(
            host.inspect(host.snapshot()), host.settings
        )
        outcomes = [_verified(each, before, after) for each in outcomes]
    faults = _host_faults(after.snapshot, named)
    faults += neutron_port.host_faults(before.view)
    return outcomes + [Outcome(None, FAILED, str(each)) for each in faults]


def _ports_called(snapshot: HostSnapshot, word: str) -> list[str]:
    lost = [
        port_id
        for port_id, devices in snapshot.lost.items()
        if word.lower() == port_id
        or any(word in (each.name, each.instance_name) for each in devices)
    ]
    try:
        return lookup.ports(snapshot, word) + lost
    except exceptions.UsageError:
        if not lost:
            raise
        return lost


def _needs_ovs(snapshot: HostSnapshot, port_id: str) -> bool:
    return port_id in snapshot.nics and snapshot.nics[port_id].wiring.needs_ovs


def _repair_port(
    host: Host, facts: Facts, found: Sequence[Difference]
) -> Outcome:
    """Decide again, since the port may have changed before we had its lock."""
    port_id, nic = facts.port_id, facts.nic
    wiring = host.recorded(port_id, nic is None or nic.wiring.needs_ovs)
    if nic and wiring is None:
        return Outcome(port_id, "absent", "unplugged meanwhile")
    if wiring and (nic is None or wiring != nic.wiring):
        facts = dataclasses.replace(
            facts, nic=Nic(wiring), lost=(), answer=None
        )
    if facts.lost or any(each.code is Code.WRONG_KIND for each in found):
        facts = dataclasses.replace(facts, firewall=host.agent_firewall())
    action = decide(facts).action
    if isinstance(action, Refuse):
        return Outcome(port_id, SKIPPED, str(action.error))
    assert isinstance(action, Plug)
    action.run(host)
    left = [
        d for d in found if d.code in _FROM_NEUTRON and not d.is_repairable
    ]
    return _outcome(port_id, _REPAIRED, found, left)


def _verified(outcome: Outcome, before: Survey, after: Survey) -> Outcome:
    """Turn a repair into a failure if its findings are still there."""
    port_id = outcome.port or ""
    if outcome.result != _REPAIRED or port_id not in after.snapshot.nics:
        return outcome
    found, nic = (
        before.verdicts[port_id].findings,
        after.snapshot.nics[port_id],
    )
    # The guest still has the old address after a change in neutron.
    codes = {Code.WRONG_MAC, *(difference.code for difference in found)}
    left = [d for d in after.verdicts[port_id].findings if d.code in codes]
    had_no_bridge = any(
        d.code is Code.MISSING
        and d.subject.endswith(nic.wiring.interim_bridge)
        for d in found
    )
    if had_no_bridge and not nic.devices:
        # Any of these may be its guest's.
        left += host_findings.unbridged_devices(after.snapshot)
    return _outcome(port_id, _REPAIRED, found, left)


def _host_faults(
    snapshot: HostSnapshot, named: Sequence[str]
) -> list[Difference]:
    """Return the faults of the host that may affect these ports."""
    found = []
    if not named or any(_needs_ovs(snapshot, port_id) for port_id in named):
        found += host_findings.switch_faults(snapshot)
    nics = [snapshot.nics[p] for p in named if p in snapshot.nics]
    if not (nics and all(nic.devices for nic in nics)):
        found += host_findings.unbridged_devices(snapshot)
    return found


def _outcome(
    port_id: str,
    result: str,
    found: Sequence[Difference],
    left: Sequence[Difference],
) -> Outcome:
    if left:
        result, found = FAILED, left
    detail = ". ".join(map(str, found))
    return Outcome(port_id, result if found else "healthy", detail)

# SPDX-License-Identifier: Apache-2.0
"""Fix what `check` finds, using the marks on the host."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.ops import batch, check, lookup, plug
from os_vif_xenbridge.ops.batch import Outcome

_REPAIRED = "repaired"
# The second snapshot lacks these, because neutron is asked only once.
_NEUTRONS = (
    Code.NEUTRON_UNKNOWN,
    Code.NOT_BOUND_HERE,
    Code.OUTDATED,
    Code.PORT_DELETED,
    Code.WRONG_KIND,
)


def repair(
    host: Host, snapshot: HostSnapshot, names: Sequence[str], dry_run: bool
) -> list[Outcome]:
    """Repair the named ports, or else every port with a finding."""
    findings = {p: check.port_faults(snapshot, p) for p in snapshot.port_ids}

    def step(port_id: str) -> Outcome:
        if dry_run or port_id in snapshot.unreadable:
            found = findings[port_id]
            left = [each for each in found if not each.is_repairable]
            return _outcome(port_id, "would-repair", found, left)
        if snapshot.vswitchd_fault and _needs_ovs(snapshot, port_id):
            return Outcome(
                port_id, batch.FAILED, "ovs-vswitchd is not running"
            )
        return repair_port(host, snapshot.nics[port_id], findings[port_id])

    named = [p for name in names for p in lookup.ports(snapshot, name)]
    outcomes = batch.each(named or filter(findings.get, findings), step)
    now = snapshot
    if any(outcome.result == _REPAIRED for outcome in outcomes):
        now = host.inspect(host.snapshot())
        outcomes = [_verified(each, findings, now) for each in outcomes]
    return outcomes + [
        Outcome(None, batch.FAILED, str(difference))
        for difference in _host_faults(now, named) + snapshot.neutron_faults
    ]


def _needs_ovs(snapshot: HostSnapshot, port_id: str) -> bool:
    return port_id in snapshot.nics and snapshot.nics[port_id].wiring.needs_ovs


def repair_port(host: Host, nic: Nic, found: list[Difference]) -> Outcome:
    """Plug a port again, as it is marked now or as neutron wants it."""
    port_id = nic.wiring.port_id
    if nic.is_disabled and nic.uplink_is_down:
        # A plug would replace the device, and so enable the port for a moment.
        return Outcome(port_id, batch.SKIPPED, "neutron has disabled it")
    with host.locked(port_id):
        wiring = host.recorded(port_id, nic.wiring.kind)
        if wiring is None:
            return Outcome(port_id, "absent", "unplugged meanwhile")
        if any(d.code is Code.WRONG_KIND and d.is_repairable for d in found):
            request = plug.PlugRequest(port_id=port_id, mac=wiring.mac)
            plug.decide(host, request).apply(host)
        elif nic.wanted and wiring == nic.wiring:
            host.plug(nic.wanted, is_repair=True)
        else:
            host.plug(wiring, is_repair=True)
    left = [d for d in found if d.code in _NEUTRONS and not d.is_repairable]
    return _outcome(port_id, _REPAIRED, found, left)


def _verified(
    outcome: Outcome, before: dict[str, list[Difference]], now: HostSnapshot
) -> Outcome:
    """Turn a repair into a failure if its findings are still there."""
    port_id = outcome.port
    if (
        outcome.result != _REPAIRED
        or port_id is None
        or port_id not in now.nics
    ):
        return outcome
    codes = {difference.code for difference in before[port_id]}
    # The guest still has the old address after a change in neutron.
    codes.add(Code.WRONG_MAC)
    left = [d for d in check.port_faults(now, port_id) if d.code in codes]
    nic = now.nics[port_id]
    had_no_bridge = any(
        d.code is Code.MISSING
        and d.subject.endswith(nic.wiring.interim_bridge)
        for d in before[port_id]
    )
    if had_no_bridge and not nic.devices:
        # Any of these may be its guest's.
        left += map(check.unbridged, now.unbridged)
    return _outcome(port_id, _REPAIRED, before[port_id], left)


def _host_faults(
    snapshot: HostSnapshot, named: Sequence[str]
) -> list[Difference]:
    """Return the faults of the host that may affect these ports."""
    found = []
    if not named or any(_needs_ovs(snapshot, port_id) for port_id in named):
        found += check.switch_faults(snapshot)
    nics = [snapshot.nics[p] for p in named if p in snapshot.nics]
    if not (nics and all(nic.devices for nic in nics)):
        found += map(check.unbridged, snapshot.unbridged)
    return found


def _outcome(
    port_id: str, result: str, found: list[Difference], left: list[Difference]
) -> Outcome:
    if left:
        result, found = batch.FAILED, left
    detail = ". ".join(map(str, found))
    return Outcome(port_id, result if found else "healthy", detail)

# SPDX-License-Identifier: Apache-2.0
"""All of a host's findings, with their severities."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot, Layout
from os_vif_xenbridge.neutron.view import View
from os_vif_xenbridge.ports import adopt
from os_vif_xenbridge.reconcile.decide import Verdict
from os_vif_xenbridge.reconcile.findings import devices, host, neutron_port
from os_vif_xenbridge.reconcile.survey import Survey

ERROR = "error"
"""Traffic is lost or leaks now."""
WARNING = "warning"
SEVERITIES = (WARNING, ERROR)

_WARNINGS = {
    Code.DAMAGED_MARK,
    Code.LATER_FORMAT,
    Code.LOCAL_PORT_UP,
    Code.MIRROR_ON_PATCH,
    Code.NEUTRON_UNKNOWN,
    Code.PATCH_UNDER_OVN,
}

FIREWALL_CODES = (Code.WRONG_KIND, Code.FIREWALL_OFF, Code.NO_HOST_RULES)
# These do harm even if no guest is running.
_ERRORS_WHEN_IDLE = (Code.STALE_ROW, Code.WRONG_KIND, Code.FIREWALL_OFF)


class Finding(NamedTuple):
    port_id: str | None
    difference: Difference
    """`repair` fixes it, unless it has a remedy."""
    severity: str


def is_error(difference: Difference) -> bool:
    """Return True if it costs a running guest traffic or isolation."""
    return not (
        difference.harmless
        or difference.is_minor
        or difference.code in _WARNINGS
    )


def ports_with_strays(snapshot: HostSnapshot) -> set[str | None]:
    return {stray.port_id for stray in snapshot.strays if stray.devices}


def all_findings(survey: Survey, settings: Settings) -> list[Finding]:
    strayed = ports_with_strays(survey.snapshot)
    return [
        *(
            finding
            for port_id, verdict in survey.verdicts.items()
            for finding in of_port(verdict, port_id in strayed)
        ),
        *of_host(survey.snapshot, settings),
        *of_neutron(survey.view),
    ]


def of_port(verdict: Verdict, has_strays: bool) -> list[Finding]:
    """:param has_strays: its guest's devices are on another bridge."""
    nic, port_id = verdict.facts.nic, verdict.facts.port_id
    is_idle = nic is not None and not (nic.is_in_use or has_strays)
    return [
        Finding(port_id, each, _severity(each, is_idle))
        for each in verdict.findings
    ]


def of_host(snapshot: HostSnapshot, settings: Settings) -> list[Finding]:
    """Return what is wrong with the switch, and with unplugged guests."""
    found: list[tuple[str | None, Difference]] = [
        (adoption.stray.port_id, difference)
        for adoption in adopt.plan(snapshot, settings)
        for difference in _stray_faults(adoption, snapshot)
    ]
    found += ((None, each) for each in host.switch_faults(snapshot))
    found += ((None, each) for each in host.unbridged_devices(snapshot))
    found += ((None, each) for each in snapshot.unfiltered)
    return [Finding(p, each, _severity(each, False)) for p, each in found]


def of_neutron(view: View) -> list[Finding]:
    faults = neutron_port.host_faults(view)
    return [Finding(None, each, _severity(each, False)) for each in faults]


def _severity(difference: Difference, is_idle: bool) -> str:
    if is_idle and difference.code not in _ERRORS_WHEN_IDLE:
        return WARNING
    return ERROR if is_error(difference) else WARNING


def _stray_faults(
    adoption: adopt.Adoption, snapshot: HostSnapshot
) -> Iterator[Difference]:
    stray = adoption.stray
    # A plugged port's own differences have those that a repair moves.
    is_plugged = adoption.wiring and adoption.wiring.port_id in snapshot.nics
    if stray.is_exposed and not is_plugged:
        yield Difference(
            Code.EXPOSED,
            f"device {', '.join(stray.devices)}",
            "behind an interim bridge",
            f"directly on {stray.bridge}",
            adoption.obstacle or "run 'xenbridge adopt'",
            is_minor=stray.layout is Layout.DIRECT
            and not stray.needs_hybrid
            and all(each.is_wired for each in stray.uplinks),
        )
    yield from devices.state_faults(stray.guest_devices)

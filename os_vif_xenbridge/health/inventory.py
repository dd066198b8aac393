# SPDX-License-Identifier: Apache-2.0
"""Which NICs a host has, and how each is doing."""

from __future__ import annotations

from typing import NamedTuple

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.reconcile.decide import Verdict
from os_vif_xenbridge.reconcile.findings import host, port
from os_vif_xenbridge.reconcile.survey import Survey

STATES = ("active", "idle", "faulty", "disabled")


class Summary(NamedTuple):
    port: str
    instance: str | None
    bridge: str
    devices: list[str]
    vlan: int | None
    state: str
    name: str | None


def summaries(survey: Survey) -> list[Summary]:
    return [
        summary(each, survey.snapshot) for each in survey.verdicts.values()
    ]


def summary(verdict: Verdict, snapshot: HostSnapshot) -> Summary:
    port_id, nic = verdict.facts.port_id, verdict.facts.nic
    bridge = naming.device_name("xbr", port_id)
    if nic is None:
        name = next((d.instance_name for d in verdict.facts.lost), None)
        return Summary(port_id, None, bridge, [], None, "faulty", name)
    state = "active" if nic.devices else "idle"
    if port.is_disabled(verdict.facts):
        state = "disabled"
    return Summary(
        port_id,
        nic.wiring.instance_id,
        bridge,
        nic.device_names,
        nic.vlan,
        "faulty" if findings(verdict, snapshot) else state,
        nic.name or None,
    )


def findings(verdict: Verdict, snapshot: HostSnapshot) -> list[Difference]:
    """Return the port's findings, and those of its switch."""
    nic = verdict.facts.nic
    needs_ovs = nic is not None and nic.wiring.needs_ovs
    return [*verdict.findings, *host.switch_faults(snapshot) * needs_ovs]

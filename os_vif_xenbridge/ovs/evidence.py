# SPDX-License-Identifier: Apache-2.0
"""Add br-int's flows to what the rows show of each port's firewall."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
import dataclasses

from os_vif_xenbridge import appctl, exceptions
from os_vif_xenbridge.model.proof import Flows, SwitchEvidence
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ovs import firewall

Ask = Callable[[Sequence[firewall.Request]], Sequence[str | None]]


def with_flows(
    evidence: Mapping[Wiring, SwitchEvidence], ask: Ask
) -> dict[Wiring, SwitchEvidence]:
    """Ask ovs-vswitchd once for all ports."""
    requests = {
        request: None
        for wiring, each in evidence.items()
        for port in each.ports
        if each.manager and port.is_wired
        for request in firewall.requests(
            port, each.manager, wiring.has_port_security
        )
    }
    try:
        answers = ask([*requests]) if requests else []
    except appctl.NoSocketError:
        return {**evidence}
    except exceptions.UnavailableError as error:
        is_dead = isinstance(error, appctl.NotRunningError)
        flows = Flows.LOST if is_dead else Flows.NO_ANSWER
        return {w: _all_with(flows, each) for w, each in evidence.items()}
    replies = dict(zip(requests, answers, strict=True))
    return {w: _judged(w, each, replies) for w, each in evidence.items()}


def _all_with(flows: Flows, evidence: SwitchEvidence) -> SwitchEvidence:
    ports = [dataclasses.replace(p, flows=flows) for p in evidence.ports]
    return dataclasses.replace(evidence, ports=ports)


def _judged(
    wiring: Wiring,
    evidence: SwitchEvidence,
    replies: Mapping[firewall.Request, str | None],
) -> SwitchEvidence:
    manager, is_secured = evidence.manager, wiring.has_port_security
    ports = [
        dataclasses.replace(
            port, flows=firewall.of_port(port, manager, is_secured, replies)
        )
        if manager and port.is_wired
        else port
        for port in evidence.ports
    ]
    has_tables = any(firewall.has_tables(port, replies) for port in ports)
    has_detour = any(
        firewall.has_detour(wiring.port_id, port, replies) for port in ports
    )
    return dataclasses.replace(
        evidence,
        ports=ports,
        has_firewall_tables=has_tables,
        has_detour=has_detour,
    )

# SPDX-License-Identifier: Apache-2.0
"""What neutron says about this host and its ports."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
import dataclasses
from dataclasses import field
import random
import time

from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.neutron import hostname
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.neutron.hostname import Agent

_MAX_DELETION_CHECKS = 20


@dataclasses.dataclass(frozen=True)
class Answer:
    """What neutron has said about one port."""

    port: NeutronPort | None
    """None if neutron has confirmed that it is deleted."""
    host: str
    """This host's name in neutron."""
    has_live_agent: bool = True
    mtu: int | None = None
    server_id: str = ""
    may_write: bool = True
    asked_at: float = field(default=0, compare=False)
    """On the clock of `time.monotonic`."""

    @property
    def bound_here(self) -> NeutronPort | None:
        """Return the port, if this host's agent will wire it."""
        port = self.port
        is_here = port and port.host == self.host and port.can_be_wired
        return port if is_here else None

    @property
    def is_bound_elsewhere(self) -> bool:
        """Return True if the agent of another machine has the port."""
        port = self.port
        return bool(
            port
            and port.host
            and port.can_be_wired
            and not hostname.is_same_host(port.host, self.host)
        )


@dataclasses.dataclass(frozen=True)
class View:
    agents: Sequence[Agent] = ()
    """Those that wire this host's ports."""
    answers: Mapping[str, Answer] = field(default_factory=dict)
    """By port id. Any other port is unknown."""
    failure: Exception | None = None
    """Why neutron could not be asked. The rest is then its last answer."""

    @property
    def has_live_agent(self) -> bool:
        return any(agent.is_alive for agent in self.agents)


def server_id(port: NeutronPort, settings: Settings) -> str:
    """Return the port's ``device_id``, if this host runs nova-compute."""
    return port.device_id if settings.compute_driver else ""


def of_host(
    neutron: Neutron,
    settings: Settings,
    port_ids: Collection[str],
    last: View | None = None,
) -> View:
    """Ask about all of a host's ports. That is three requests on most hosts.

    :param last: the previous view, for a caller that will ask again. Then
        only a few missing ports are checked each time.
    """
    view, started = View(neutron.agents()), time.monotonic()
    bound = {
        port.id: port
        for port in neutron.ports_with("binding:host_id", [neutron.host])
        if port.id in port_ids
    }
    answers = _answers(neutron, settings, view, port_ids, bound, started, last)
    return dataclasses.replace(view, answers=answers)


def with_ports(
    neutron: Neutron, settings: Settings, port_ids: Collection[str], last: View
) -> View:
    """Ask about a few ports, and keep the answers for the others."""
    is_known = last.has_live_agent and not last.failure
    view = View(last.agents if is_known else neutron.agents())
    new = _answers(neutron, settings, view, port_ids, {}, time.monotonic())
    kept = {p: last.answers[p] for p in last.answers.keys() - port_ids}
    return dataclasses.replace(view, answers=kept | new)


def _answers(
    neutron: Neutron,
    settings: Settings,
    view: View,
    port_ids: Collection[str],
    known: Mapping[str, NeutronPort],
    asked_at: float,
    last: View | None = None,
) -> dict[str, Answer]:
    listed = neutron.ports_with("id", {*port_ids} - known.keys())
    ports = {**known, **{port.id: port for port in listed}}
    mtus = neutron.mtus({port.network_id for port in ports.values()})
    deleted = Answer(
        None,
        neutron.host,
        view.has_live_agent,
        may_write=neutron.may_write,
        asked_at=asked_at,
    )
    missing = {*port_ids} - ports.keys()
    return dict.fromkeys(_deleted(neutron, missing, last), deleted) | {
        port.id: dataclasses.replace(
            deleted,
            port=port,
            mtu=mtus.get(port.network_id),
            server_id=server_id(port, settings),
        )
        for port in ports.values()
    }


def _deleted(
    neutron: Neutron, missing: set[str], last: View | None
) -> set[str]:
    """A list can be short for many reasons, so ask for each missing port."""
    answers = last.answers if last else {}
    confirmed = {p for p in missing & answers.keys() if not answers[p].port}
    unsure = sorted(missing - confirmed)
    if last and len(unsure) > _MAX_DELETION_CHECKS:
        unsure = random.sample(unsure, _MAX_DELETION_CHECKS)
    return confirmed | (neutron.not_found(unsure) or set())

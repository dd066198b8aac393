# SPDX-License-Identifier: Apache-2.0
"""What neutron says about the ports that are plugged on this host."""

from __future__ import annotations

from collections.abc import Collection, Mapping
import dataclasses
from dataclasses import field
import random

from os_vif_xenbridge.conf import files
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ops.neutron.client import Agent, Neutron, NeutronPort

_MAX_DELETION_CHECKS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeutronView:
    """A port that is in neither `ports` nor `deleted` is unknown."""

    host: str = ""
    plugged: Mapping[str, Wiring] = field(default_factory=dict)
    """Each port's wiring before neutron was asked. A newer plug wins."""
    ports: Mapping[str, NeutronPort] = field(default_factory=dict)
    mtus: Mapping[str, int] = field(default_factory=dict)
    """By network id."""
    deleted: frozenset[str] = frozenset()
    agents: Collection[Agent] = ()
    runs_nova: bool = False
    """This host is configured for nova-compute."""
    failure: str = ""
    """Why neutron could not be asked. The rest is then its last answer."""

    def after_failure(self, cause: object) -> NeutronView:
        """Return a view that keeps the facts, but leads to no change."""
        return dataclasses.replace(self, plugged={}, failure=str(cause))


def fetch(
    neutron: Neutron,
    plugged: Mapping[str, Wiring],
    last: NeutronView | None = None,
) -> NeutronView:
    """Ask neutron. That is three requests on most hosts.

    :param last: the previous view, for a caller that will ask again. Then
        only a few missing ports are checked each time.
    """
    agents = neutron.agents()
    deleted = last.deleted.intersection(plugged) if last else frozenset()
    ports = _ports(neutron, plugged.keys() - deleted)
    missing = sorted(plugged.keys() - ports.keys() - deleted)
    if last and len(missing) > _MAX_DELETION_CHECKS:
        missing = random.sample(missing, _MAX_DELETION_CHECKS)
    return NeutronView(
        host=neutron.host,
        plugged=plugged,
        ports=ports,
        mtus=neutron.mtus({port.network_id for port in ports.values()}),
        # A list can be short for many reasons, so ask for each port.
        deleted=deleted.union(filter(neutron.is_deleted, missing)),
        agents=agents,
        runs_nova=bool(files.compute_driver()),
    )


def _ports(neutron: Neutron, ids: set[str]) -> dict[str, NeutronPort]:
    if not ids:
        return {}
    ports = neutron.ports_with("binding:host_id", [neutron.host])
    ports += neutron.ports_with("id", ids - {port.id for port in ports})
    return {port.id: port for port in ports if port.id in ids}

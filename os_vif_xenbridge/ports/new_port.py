# SPDX-License-Identifier: Apache-2.0
"""Create a guest's port in neutron, from names that an operator has typed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.neutron.client import Neutron

DESCRIPTION = "Made by 'xenbridge attach'. 'xenbridge detach' deletes it."
"""This marks the port, so it must never change."""


class NewPort(NamedTuple):
    network: str
    groups: Sequence[str]
    project: str | None
    """Without one, the port belongs to the network's project."""

    def fields(self, neutron: Neutron, guest: str) -> dict[str, object]:
        project = self.project and neutron.project_id(self.project)
        owners = neutron.owners("networks", self.network)
        network_id = _one("network", self.network, owners, project)
        project = project or owners[network_id]
        fields: dict[str, object] = {
            "name": guest,
            "description": DESCRIPTION,
            "network_id": network_id,
            "project_id": project,
            "device_id": guest,
        }
        if self.groups:
            groups = {_group(neutron, name, project) for name in self.groups}
            fields["security_groups"] = sorted(groups)
        return fields


def _group(neutron: Neutron, word: str, project: str) -> str:
    # A name must never select another project's rules.
    owners = {
        group_id: owner
        for group_id, owner in neutron.owners("security-groups", word).items()
        if owner == project or group_id == word.lower()
    }
    return _one(f"security group of project {project}", word, owners, project)


def _one(
    kind: str, word: str, owners: dict[str, str], project: str | None
) -> str:
    own = [each for each, owner in owners.items() if owner == project]
    match sorted(own or owners):
        case [only]:
            return only
        case []:
            raise exceptions.UsageError(
                f"neutron shows no {kind} with the name or id {word!r}"
            )
        case several:
            raise exceptions.UsageError(
                f"more than one {kind} is called {word!r}: give one of the "
                f"ids, such as {several[0]} or {several[1]}"
            )

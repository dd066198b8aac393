# SPDX-License-Identifier: Apache-2.0
"""The changes that a pool makes to a neutron port. Each can be repeated."""

from __future__ import annotations

import dataclasses
import re
from typing import NamedTuple

from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.pool.records import VM

_MAX_NAME = 255
# Neutron's database has at most three bytes for a character.
_NOT_IN_A_NAME = re.compile(r"[^ -~\xa1-\uffff]")


class Owner(NamedTuple):
    """A port's ``device_owner``, which is all that we store in neutron."""

    pool: str
    is_made: bool = False
    """We have created the port, and so we delete it."""

    has_tags: bool = False
    """Its security groups come from its VM's tags."""

    @classmethod
    def of(cls, port: NeutronPort | None, pool: str) -> Owner | None:
        """Return None unless the port is this pool's."""
        words = port.device_owner.split(":") if port else []
        if words[:3] != ["compute", "xenbridge", pool]:
            return None
        return cls(pool, "made" in words, "tags" in words)

    def __str__(self) -> str:
        flags = ":made" * self.is_made + ":tags" * self.has_tags
        return f"compute:xenbridge:{self.pool}{flags}"


class Action:
    summary = ""
    """What it has done, for the log."""

    def run(self, neutron: Neutron) -> None:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Create(Action):
    network_id: str
    project_id: str
    mac: str
    vm: VM
    owner: Owner
    groups: frozenset[str] | None
    """None leaves them to neutron, which gives the default group."""

    summary = "created its port"

    def run(self, neutron: Neutron) -> None:
        fields: dict[str, object] = {
            "network_id": self.network_id,
            "project_id": self.project_id,
            "mac_address": self.mac,
            "name": _NOT_IN_A_NAME.sub("", self.vm.name)[:_MAX_NAME].strip(),
            "device_id": self.vm.uuid,
            "device_owner": str(self.owner),
        }
        if self.groups is not None:
            fields["security_groups"] = sorted(self.groups)
            fields["port_security_enabled"] = True
        neutron.create_port(fields)


@dataclasses.dataclass(frozen=True)
class _Change(Action):
    port: NeutronPort = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Assign(_Change):
    """Give the port to a VM, with the groups that its tags choose."""

    vm: str
    owner: Owner
    groups: frozenset[str]

    summary = "set its port's VM and security groups"

    def run(self, neutron: Neutron) -> None:
        port = self.port
        fields: dict[str, object] = {
            "device_id": self.vm,
            "device_owner": str(self.owner),
        }
        if self.groups != port.groups:
            fields["security_groups"] = sorted(self.groups)
        neutron.change(port.id, fields, port.revision)


@dataclasses.dataclass(frozen=True)
class Bind(_Change):
    host: str

    summary = "bound its port to the VM's member"

    def run(self, neutron: Neutron) -> None:
        bindings.take(neutron.for_host(self.host), self.port)


@dataclasses.dataclass(frozen=True)
class Share(_Change):
    host: str

    summary = "shared its port with the target of a move"

    def run(self, neutron: Neutron) -> None:
        if not bindings.share(neutron.for_host(self.host), self.port):
            raise CannotShareError


class CannotShareError(Exception):
    """Only the role service may have a port wired on two hosts."""


@dataclasses.dataclass(frozen=True)
class Unshare(_Change):
    summary = "ended the share of its port"

    def run(self, neutron: Neutron) -> None:
        bindings.unshare(neutron, self.port)


@dataclasses.dataclass(frozen=True)
class Release(_Change):
    """Unbind a port that no NIC uses. An operator's port is free again."""

    owner: Owner

    summary = "released its port"

    def run(self, neutron: Neutron) -> None:
        port = bindings.unshare(neutron, self.port)
        fields = {"device_id": "", "binding:host_id": ""}
        if not self.owner.is_made:
            fields["device_owner"] = ""
        neutron.change(port.id, fields)


@dataclasses.dataclass(frozen=True)
class Delete(_Change):
    summary = "deleted its port"

    def run(self, neutron: Neutron) -> None:
        neutron.delete_port(self.port.id, self.port.revision)

# SPDX-License-Identifier: Apache-2.0
"""From the NICs with one network and MAC address to their port. No I/O.

At most one VM has the port. Every other NIC stays on the waiting bridge, where
it reaches nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
import dataclasses
import datetime

from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import NeutronNetwork, NeutronPort
from os_vif_xenbridge.pool import actions, networks
from os_vif_xenbridge.pool.actions import Action, Owner
from os_vif_xenbridge.pool.records import VIF, VM, NicKey

_TIME_TO_KEEP_A_PORT = datetime.timedelta(days=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    key: NicKey
    pool: str
    hosts: Mapping[str, str]
    """The name in neutron of each member that is set up, by its UUID."""

    vifs: Sequence[VIF] = ()
    network: NeutronNetwork | None = None
    port: NeutronPort | None = None
    holder: VM | None = None
    """The VM that the port names, if the pool has it."""

    groups: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The names of the project's security groups, by id."""

    can_share: bool = True
    now: datetime.datetime


@dataclasses.dataclass(frozen=True)
class Verdict:
    action: Action | None = None
    """If there is one, the members keep what they have for now."""

    is_undecided: bool = False
    wiring: Wiring | None = None
    members: frozenset[str] = frozenset()
    """Those that should have the wiring."""

    closed: Mapping[VIF, str] = dataclasses.field(default_factory=dict)
    """The NICs that stay closed, with the cause."""


class _ClosedError(Exception):
    """The NIC must stay closed."""


def decide(facts: Facts) -> Verdict:
    owner, holder = Owner.of(facts.port, facts.pool), facts.holder
    vms = {vif.vm for vif in facts.vifs}
    if owner and holder and holder not in vms and holder.is_busy:
        # A revert takes the VM's NICs away for a moment.
        return Verdict(is_undecided=True)
    if not vms:
        return Verdict(_for_unused_port(facts, owner))
    vm = holder if holder and holder in vms else min(vms, key=_rank)
    try:
        verdict = _for_vm(facts, vm, owner)
    except _ClosedError as error:
        return Verdict(closed=dict.fromkeys(facts.vifs, str(error)))
    cause = f"{vm} has the same MAC address: give this NIC another"
    copies = {vif: cause for vif in facts.vifs if vif.vm != vm}
    return dataclasses.replace(verdict, closed=copies)


def _rank(vm: VM) -> tuple[bool, str]:
    return not (vm.member or vm.target), vm.uuid


def _for_unused_port(facts: Facts, owner: Owner | None) -> Action | None:
    if not (owner and (port := facts.port)):
        return None
    if port.device_id or port.host or not owner.is_made:
        return actions.Release(port, owner)
    # Until then, a restored backup gets its IP address back.
    released_at = datetime.datetime.strptime(
        port.updated_at, "%Y-%m-%dT%H:%M:%S%z"
    )
    is_old = facts.now - released_at > _TIME_TO_KEEP_A_PORT
    return actions.Delete(port) if is_old else None


def _for_vm(facts: Facts, vm: VM, owner: Owner | None) -> Verdict:
    network, port = facts.network, facts.port
    if network is None:
        raise _ClosedError("neutron does not have its network")
    if owner is None and networks.TAG not in network.tags:
        raise _ClosedError(
            f"neutron's network {network.id} has lost the tag {networks.TAG}"
        )
    if port is None:
        groups = _named_groups(facts, vm) if vm.groups else None
        made = Owner(facts.pool, is_made=True, has_tags=bool(vm.groups))
        where = network.id, network.project_id, facts.key.mac
        return Verdict(actions.Create(*where, vm, made, groups))
    if owner is None:
        _require_free(port, network)
    action = _assignment(facts, vm, port, owner) or _binding(facts, vm, port)
    return Verdict(action) if action else _placed(facts, vm, port, network)


def _require_free(port: NeutronPort, network: NeutronNetwork) -> None:
    obstacle = port.obstacle
    if port.project_id != network.project_id:
        obstacle = "belongs to another project than its network"
    elif user := port.device_id or port.device_owner or port.host:
        obstacle = f"is in use by {user}"
    if obstacle:
        raise _ClosedError(
            f"port {port.id} has its MAC address, and {obstacle}"
        )


def _assignment(
    facts: Facts, vm: VM, port: NeutronPort, owner: Owner | None
) -> Action | None:
    groups = port.groups
    if vm.groups and not port.has_port_security:
        raise _ClosedError(
            f"it has sg= tags, but port {port.id} has no port security"
        )
    if vm.groups:
        groups = _named_groups(facts, vm)
    elif owner and owner.has_tags and port.has_port_security:
        groups = frozenset(
            k for k, v in facts.groups.items() if v == "default"
        )
    wanted = (owner or Owner(facts.pool))._replace(has_tags=bool(vm.groups))
    if (port.device_id, owner, port.groups) == (vm.uuid, wanted, groups):
        return None
    return actions.Assign(port, vm.uuid, wanted, groups)


def _named_groups(facts: Facts, vm: VM) -> frozenset[str]:
    return frozenset(_group_called(name, facts.groups) for name in vm.groups)


def _group_called(name: str, groups: Mapping[str, str]) -> str:
    exact = [id_ for id_, each in groups.items() if name in (id_, each)]
    found = exact or [
        id_ for id_, each in groups.items() if each.lower() == name.lower()
    ]
    if len(found) == 1 and name:
        return found[0]
    if found and name:
        raise _ClosedError(
            f"{len(found)} security groups are called {name!r}: put the id "
            "in the tag"
        )
    raise _ClosedError(
        f"the network's project has no security group {name!r}: correct the "
        "tag, or create the group"
    )


def _binding(facts: Facts, vm: VM, port: NeutronPort) -> Action | None:
    """A halted VM's port stays where it was, ready for a start there."""
    member = vm.member or vm.target
    host = facts.hosts.get(member)
    if member and host is None:
        raise _ClosedError(
            "its member is not set up: run 'xenbridge pool setup' again"
        )
    if host and not (port.host == host and port.can_be_wired):
        return actions.Bind(port, host)
    target = facts.hosts.get(vm.target, port.host)
    shared_with = bindings.destination(port)
    if target not in (port.host, shared_with) and facts.can_share:
        return actions.Share(port, target)
    if shared_with and not (vm.target or vm.is_busy):
        return actions.Unshare(port)
    return None


def _placed(
    facts: Facts, vm: VM, port: NeutronPort, network: NeutronNetwork
) -> Verdict:
    hosts = port.host, bindings.destination(port)
    members = frozenset(k for k, host in facts.hosts.items() if host in hosts)
    if not (members and port.can_be_wired):
        return Verdict()
    wiring = Wiring(
        kind=Kind.OVS,
        port_id=port.id,
        iface_id=port.id,
        instance_id=vm.uuid,
        instance_name=vm.name if vm.name.isprintable() else "",
        mac=port.mac,
        mtu=network.mtu,
        integration_bridge=port.bridges[0] or "",
        waiting_bridge=facts.key.bridge,
        has_port_security=port.has_port_security and len(members) > 1,
    )
    return Verdict(wiring=wiring, members=members)

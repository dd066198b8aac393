# SPDX-License-Identifier: Apache-2.0
"""How a port differs from what neutron says about it."""

from __future__ import annotations

from collections.abc import Iterator

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.neutron.view import View
from os_vif_xenbridge.reconcile import kinds, wanted
from os_vif_xenbridge.reconcile.facts import Facts

_FOLLOWED = {
    "mac": "MAC address",
    "mtu": "MTU",
    "integration_bridge": "bridge",
}


def findings(facts: Facts) -> list[Difference]:
    # A plug that is newer than the answer may know better.
    in_wiring = wiring_faults(facts) if facts.current_answer else []
    return binding_faults(facts) + in_wiring


def host_faults(view: View) -> list[Difference]:
    if view.failure:
        return [_unknown("neutron", view.failure)]
    return [
        Difference(
            Code.AGENT_DOWN,
            f"{agent.name} on {agent.host}",
            "alive",
            "dead, according to neutron",
            "start it, and see that it can reach the controller",
        )
        for agent in view.agents[:1]
        if not view.has_live_agent
    ]


def binding_faults(facts: Facts) -> list[Difference]:
    answer = facts.answer
    if answer is None or answer.bound_here:
        return []
    if answer.port:
        is_on_its_way = facts.notes.arrival and facts.notes.has_mover
        return [] if is_on_its_way else [_not_bound(answer.port, answer.host)]
    is_in_use = not facts.nic or facts.nic.is_in_use
    return [
        Difference(
            Code.PORT_DELETED,
            f"port {facts.port_id}",
            "in neutron",
            "deleted",
            "give the guest a new port, and then " * is_in_use
            + f"run 'xenbridge unplug {facts.port_id}'",
        )
    ]


def wiring_faults(facts: Facts) -> list[Difference]:
    nic, answer = facts.nic, facts.answer
    if not (nic and answer and (port := answer.bound_here)):
        return []
    try:
        right = wanted.as_neutron_has_it(nic.wiring, answer)
    except (exceptions.InvalidVIFError, AttributeError, TypeError) as error:
        return [
            _unknown(f"port {port.id}", f"the reply is not valid: {error}")
        ]
    # Nova would undo a change at its next plug.
    remedy = "hard-reboot the server, so that nova rewires it"
    return list(_kind_faults(nic, port)) + [
        Difference(
            Code.OUTDATED,
            f"port {port.id}",
            f"neutron's {label}, {getattr(right, name)}",
            str(getattr(nic.wiring, name)),
            remedy if facts.belongs_to_nova else "",
        )
        for name, label in _FOLLOWED.items()
        if getattr(nic.wiring, name) != getattr(right, name)
    ]


def _unknown(subject: str, cause: object) -> Difference:
    return Difference(
        Code.NEUTRON_UNKNOWN,
        subject,
        "compared with this host",
        f"not ({cause})",
        "check neutron's API, and this host's credentials for it",
    )


def _not_bound(port: NeutronPort, host: str) -> Difference:
    found = f"bound to {port.host}" if port.host else "unbound"
    if port.host == host:
        found = f"of binding:vif_type {port.vif_type}"
    # DHCP and routing ignore a port that has no owner.
    owner = "" if port.device_owner else f"--device-owner {bindings.OWNER} "
    return Difference(
        Code.NOT_BOUND_HERE,
        f"port {port.id}",
        f"bound to {host}",
        found,
        f"if its guest belongs here, run 'openstack port set --host {host} "
        f"{owner}{port.id}'; otherwise run 'xenbridge unplug {port.id}'",
    )


def _kind_faults(nic: Nic, port: NeutronPort) -> Iterator[Difference]:
    right, found = kinds.binding_evidence(port).kind, nic.wiring.kind
    is_known = any(fault.code is Code.WRONG_KIND for fault in nic.faults)
    if not (found.serves_as(right) or is_known):
        yield Difference(
            Code.WRONG_KIND,
            f"port {port.id}",
            f"plugged as {right.value}, since neutron has bound it so",
            f"plugged as {found.value}, where security groups do nothing",
            f"run 'xenbridge plug --from-neutron --port {port.id}'",
        )

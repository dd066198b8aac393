# SPDX-License-Identifier: Apache-2.0
"""Compare the host's ports with neutron's. No I/O.

The results go into the snapshot, where `check` and `repair` find them.
"""

from __future__ import annotations

from collections.abc import Iterator
import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ops import kinds
from os_vif_xenbridge.ops.neutron.client import NeutronPort
from os_vif_xenbridge.ops.neutron.view import NeutronView

_FOLLOWED = {
    "mac": "MAC address",
    "mtu": "MTU",
    "integration_bridge": "bridge",
}


def compare(snapshot: HostSnapshot, view: NeutronView) -> HostSnapshot:
    """Add neutron's view to the snapshot, and return the snapshot."""
    snapshot.neutron_faults = list(_host_faults(view))
    for port_id, nic in snapshot.nics.items():
        if port_id in view.deleted:
            nic.faults.append(_deleted(nic))
        elif port := view.ports.get(port_id):
            nic.is_disabled = not port.is_enabled
            is_novas = nic.is_under_nova or (
                view.runs_nova and port.device_id == nic.wiring.instance_id
            )
            nic.faults += _port_faults(nic, port, view, is_novas)
    return snapshot


def bridge_for(found: str, neutrons: str | None) -> str:
    """Follow neutron onto a trunk's bridge, or off one.

    Any other bridge was chosen by the operator, and neutron may not name it.
    """
    names = (found, neutrons or "")
    is_trunk_change = all(names) and any(map(naming.is_trunk_bridge, names))
    return names[1] if is_trunk_change else found


def _host_faults(view: NeutronView) -> Iterator[Difference]:
    agents = [each for each in view.agents if each.wires_ports]
    if view.failure:
        yield _unknown("neutron", view.failure)
    elif agents and not any(agent.is_alive for agent in agents):
        yield Difference(
            Code.AGENT_DOWN,
            f"the {agents[0].type} on {view.host}",
            "alive",
            "dead, according to neutron",
            "start it, and see that it can reach the controller",
        )


def _unknown(subject: str, cause: object) -> Difference:
    return Difference(
        Code.NEUTRON_UNKNOWN,
        subject,
        "compared with this host",
        f"not ({cause})",
        "check neutron's API, and this host's credentials for it",
    )


def _deleted(nic: Nic) -> Difference:
    port_id = nic.wiring.port_id
    return Difference(
        Code.PORT_DELETED,
        f"port {port_id}",
        "in neutron",
        "deleted",
        "give the guest a new port, and then " * nic.is_in_use
        + f"run 'xenbridge unplug {port_id}'",
    )


def _port_faults(
    nic: Nic, port: NeutronPort, view: NeutronView, is_novas: bool
) -> list[Difference]:
    if port.host != view.host or port.vif_type not in ("ovs", "bridge"):
        return [_not_bound(port, view.host)]
    if not _is_unchanged(nic.wiring, view):
        return []
    try:
        wanted = _wanted(nic.wiring, port, view)
    except (exceptions.InvalidVIFError, AttributeError, TypeError) as error:
        return [
            _unknown(f"port {port.id}", f"the reply is not valid: {error}")
        ]
    # Nova would undo a change at its next plug.
    remedy = "hard-reboot the server, so that nova rewires it" * is_novas
    if wanted != nic.wiring and not is_novas:
        nic.wanted = wanted
    return [*_kind_faults(nic, port), *_outdated(nic.wiring, wanted, remedy)]


def _not_bound(port: NeutronPort, host: str) -> Difference:
    found = f"bound to {port.host}" if port.host else "unbound"
    if port.host == host:
        found = f"of binding:vif_type {port.vif_type}"
    return Difference(
        Code.NOT_BOUND_HERE,
        f"port {port.id}",
        f"bound to {host}",
        found,
        f"if its guest belongs here, run 'openstack port set --host {host} "
        f"{port.id}'; otherwise run 'xenbridge unplug {port.id}'",
    )


def _is_unchanged(wiring: Wiring, view: NeutronView) -> bool:
    before = view.plugged.get(wiring.port_id)
    return before is not None and all(
        getattr(before, name) == getattr(wiring, name)
        for name in ("kind", *_FOLLOWED)
    )


def _wanted(wiring: Wiring, port: NeutronPort, view: NeutronView) -> Wiring:
    bridge, _ = port.bridges
    return dataclasses.replace(
        wiring,
        mac=port.mac,
        mtu=view.mtus.get(port.network_id, wiring.mtu),
        integration_bridge=bridge_for(wiring.integration_bridge, bridge),
    )


def _outdated(
    found: Wiring, wanted: Wiring, remedy: str
) -> Iterator[Difference]:
    for name, label in _FOLLOWED.items():
        if getattr(found, name) != getattr(wanted, name):
            yield Difference(
                Code.OUTDATED,
                f"port {found.port_id}",
                f"neutron's {label}, {getattr(wanted, name)}",
                str(getattr(found, name)),
                remedy,
            )


def _kind_faults(nic: Nic, port: NeutronPort) -> Iterator[Difference]:
    wanted, found = kinds.binding_evidence(port).kind, nic.wiring.kind
    # Every firewall works on a hybrid port.
    fits = wanted is found or (wanted, found) == (Kind.OVS, Kind.HYBRID)
    if not fits and all(f.code is not Code.WRONG_KIND for f in nic.faults):
        yield Difference(
            Code.WRONG_KIND,
            f"port {port.id}",
            f"plugged as {wanted.value}, since neutron has bound it so",
            f"plugged as {found.value}, where security groups do nothing",
            f"run 'xenbridge plug --from-neutron --port {port.id}'",
        )

# SPDX-License-Identifier: Apache-2.0
"""Find the neutron ports of devices that carry no id.

A MAC address is unique only within one network. So it settles the question
only if no other port has it, and nothing shows the port to be another guest's.
"""

from __future__ import annotations

import collections
import contextlib

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.snapshot import HostSnapshot, Stray
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.reconcile import kinds


def identify(snapshot: HostSnapshot, neutron: Neutron) -> None:
    """Set each stray's port and MTU, or the reason why they are unknown."""
    unnamed = [s for s in snapshot.strays if s.mac and not s.port_ids]
    named = {stray.port_id for stray in snapshot.strays if stray.port_id}
    by_mac = collections.defaultdict(list)
    ports = {port.id: port for port in neutron.ports_having("id", named)}
    for port in neutron.ports_having("mac_address", {s.mac for s in unnamed}):
        if port.is_for_a_guest:
            by_mac[port.mac].append(ports.setdefault(port.id, port))
    for stray in unnamed:
        fitting = by_mac[stray.mac]
        fitting = [
            p for p in fitting if _is_guests(p.device_id, stray)
        ] or fitting
        stray.doubt = _doubt(stray, fitting, snapshot, neutron.host)
        if not stray.doubt:
            stray.port_ids, stray.is_known_by_mac = {fitting[0].id}, True
    here = {p.id: p for p in ports.values() if p.host == neutron.host}
    mtus = neutron.mtus({port.network_id for port in here.values()})
    for stray in snapshot.strays:
        if found := here.get(stray.port_id or ""):
            _describe(stray, found, mtus.get(found.network_id))


def _describe(stray: Stray, port: NeutronPort, mtu: int | None) -> None:
    # Xen's script leaves the devices at 1500, whatever the network has.
    stray.mtu = mtu or stray.mtu
    with contextlib.suppress(exceptions.ConflictError):
        if (evidence := kinds.binding_evidence(port)).kind is Kind.HYBRID:
            stray.needs_hybrid = evidence.source


def _is_guests(name_or_id: str, stray: Stray) -> bool:
    return bool(name_or_id) and (
        name_or_id.lower() == stray.instance_id
        or name_or_id == stray.instance_name
    )


def _doubt(
    stray: Stray, fitting: list[NeutronPort], snapshot: HostSnapshot, host: str
) -> str:
    settle = (
        "run 'xenbridge plug --from-neutron --port ID --instance "
        f"{stray.instance_id or 'ID'}' for the right one"
    )
    if not any(port.host == host for port in fitting):
        return (
            f"no port that is bound to {host} has MAC address {stray.mac}: "
            f"run 'openstack port set --host {host} PORT' for its port"
        )
    port, *others = fitting
    if others:
        ids = " and ".join(sorted(each.id for each in fitting))
        return f"ports {ids} have its MAC address: {settle}"
    if holder := _other_holder(port, stray, snapshot):
        return f"port {port.id} has its MAC address, but {holder}: {settle}"
    try:
        bridges = port.bridges
    except exceptions.ConflictError as error:
        return str(error)
    if bridges != (stray.integration_bridge, None):
        return (
            f"neutron wants port {port.id} on {bridges[1] or bridges[0]}: "
            "run 'xenbridge plug --from-neutron --hotplug --print' for it, "
            "and boot the guest with that"
        )
    return ""


def _other_holder(
    port: NeutronPort, stray: Stray, snapshot: HostSnapshot
) -> str:
    plugged = snapshot.nics.get(port.id)
    if plugged and plugged.is_in_use:
        return f"is in use by {plugged.user}"
    if _is_guests(port.device_id, stray):
        return ""
    if port.device_id:
        return f"belongs to instance {port.device_id}"
    if plugged is None:
        return ""
    owner, name = plugged.wiring.instance_id, plugged.wiring.instance_name
    # Until a guest starts on it, a port's mark has its own id for the guest's.
    is_free = owner == port.id and not name
    if is_free or _is_guests(owner, stray) or _is_guests(name, stray):
        return ""
    return f"is plugged for instance {name or owner}"

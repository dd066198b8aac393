# SPDX-License-Identifier: Apache-2.0
"""The wiring that an operator's ``plug``, or a guest's line, asks for."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.proof import AgentFirewall
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE, Kind, Wiring
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile import kinds
from os_vif_xenbridge.reconcile.actions import Plug
from os_vif_xenbridge.xen.guest_config import BridgeKey


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlugRequest:
    """The arguments of a plug. None means not given."""

    port_id: str
    mac: str
    instance_id: str | None = None
    name: str | None = None
    mtu: int | None = None
    bridge: str | None = None
    linux_bridge: str | None = None

    @property
    def kind(self) -> Kind:
        return Kind.with_bridges(self.bridge, self.linux_bridge)


def plug_for(
    host: Host, request: PlugRequest, bound: NeutronPort | None = None
) -> Plug:
    """Read what `choose` needs from the host, and return its choice."""
    found = host.recorded(request.port_id.lower(), needs_ovs(request, bound))
    firewall = firewall_for(host, request, found, bound)
    return choose(request, found, bound, firewall, host.settings)


def needs_ovs(request: PlugRequest, bound: NeutronPort | None) -> bool:
    is_linux = bound is not None and bound.vif_type == "bridge"
    return not (is_linux or request.kind is Kind.LINUX_BRIDGE)


def firewall_for(
    host: Host,
    request: PlugRequest,
    found: Wiring | None,
    bound: NeutronPort | None,
) -> AgentFirewall | None:
    is_relevant = _has_evidence(request, found, bound)
    return host.agent_firewall() if is_relevant else None


def choose(
    request: PlugRequest,
    found: Wiring | None,
    bound: NeutronPort | None,
    firewall: AgentFirewall | None,
    settings: Settings,
) -> Plug:
    """Complete a request from the evidence and the port's mark. No I/O.

    :param found: what the port is marked with.
    :param bound: the port, if neutron has it bound to this host.
    """
    evidence = None
    if _has_evidence(request, found, bound):
        evidence = kinds.evidence(request.port_id, bound, firewall)
    if evidence is None or _stays_hybrid(evidence, found):
        return Plug(_merged(request, found, settings), found)
    right = _as_evidence_says(request, evidence, found)
    wiring = _merged(right, _as_kind(found, right, settings), settings)
    if _contradicts(request, right):
        raise exceptions.ConflictError(
            f"port {wiring.port_id} must be plugged as {wiring.kind.value}, "
            f"since {evidence.source}: give the guest "
            f"bridge={BridgeKey.from_wiring(wiring)}, or 'xenbridge plug' no "
            "--bridge and no --linux-bridge"
        )
    before = found.kind if found else request.kind
    return Plug(
        wiring, found, "" if before is wiring.kind else evidence.source
    )


def bridge_for(found: str, in_binding: str | None) -> str:
    """Follow neutron onto a trunk's bridge, or off one.

    Any other bridge was chosen by the operator, and neutron may not name it.
    """
    names = (found, in_binding or "")
    is_trunk_change = all(names) and any(map(naming.is_trunk_bridge, names))
    return names[1] if is_trunk_change else found


def as_neutron_has_it(wiring: Wiring, answer: Answer) -> Wiring:
    """Return the wiring with neutron's MAC address, MTU and trunk."""
    if (port := answer.bound_here) is None:
        return wiring
    bridge, _ = port.bridges
    return dataclasses.replace(
        wiring,
        mac=port.mac,
        mtu=answer.mtu or wiring.mtu,
        integration_bridge=bridge_for(wiring.integration_bridge, bridge),
    )


def _has_evidence(
    request: PlugRequest, found: Wiring | None, bound: NeutronPort | None
) -> bool:
    # A host can run both agents, so its evidence is only about OVS ports.
    seen = (request.kind, found.kind if found else None)
    return bound is not None or Kind.LINUX_BRIDGE not in seen


def _stays_hybrid(evidence: kinds.Evidence, found: Wiring | None) -> bool:
    # Every firewall works on a hybrid port that an earlier driver has left.
    return bool(
        found and found.kind is Kind.HYBRID and evidence.kind is Kind.OVS
    )


def _as_evidence_says(
    request: PlugRequest, evidence: kinds.Evidence, found: Wiring | None
) -> PlugRequest:
    bridge = request.bridge or evidence.bridge
    if evidence.kind is Kind.LINUX_BRIDGE:
        bridge = None
    elif evidence.kind is Kind.HYBRID and not bridge:
        bridge = (found and found.integration_bridge) or DEFAULT_BRIDGE
    linux_bridge = evidence.linux_bridge
    if request.kind is evidence.kind:
        linux_bridge = request.linux_bridge
    elif found and found.kind is evidence.kind is Kind.HYBRID:
        linux_bridge = found.linux_bridge
    return dataclasses.replace(
        request, bridge=bridge, linux_bridge=linux_bridge
    )


def _contradicts(request: PlugRequest, right: PlugRequest) -> bool:
    """Return True if the request names bridges of the wrong kind."""
    names_one = request.bridge is not None or request.linux_bridge is not None
    return names_one and request.kind is not right.kind


def _as_kind(
    found: Wiring | None, request: PlugRequest, settings: Settings
) -> Wiring | None:
    """Return the port's wiring, as it would be with the request's kind."""
    if found is None or found.kind is request.kind:
        return found
    kept = ("instance_id", "instance_name", "iface_id", "mtu")
    return dataclasses.replace(
        from_scratch(request, settings), **{f: getattr(found, f) for f in kept}
    )


def _merged(
    request: PlugRequest, found: Wiring | None, settings: Settings
) -> Wiring:
    asked = from_scratch(request, settings)
    if found is None or not _is_of_its_kind(request, found):
        return asked
    has_instance = request.instance_id is not None
    given = {
        "instance_id": has_instance,
        "instance_name": request.name is not None
        or (has_instance and asked.instance_id != found.instance_id),
        "mtu": request.mtu is not None,
        "integration_bridge": request.bridge is not None,
        "linux_bridge": request.linux_bridge is not None,
        "mac": True,
        "isolate": True,
    }
    changes = {
        f: getattr(asked, f) for f, is_given in given.items() if is_given
    }
    return dataclasses.replace(found, **changes)


def from_scratch(request: PlugRequest, settings: Settings) -> Wiring:
    bridge = DEFAULT_BRIDGE if request.bridge is None else request.bridge
    return settings.wiring(
        request.kind,
        request.port_id,
        # The hotplug script puts in the guest's own at its first start.
        request.port_id
        if request.instance_id is None
        else request.instance_id,
        request.mac,
        mtu=request.mtu,
        instance_name=request.name or "",
        integration_bridge="" if request.kind is Kind.LINUX_BRIDGE else bridge,
        linux_bridge=request.linux_bridge or "",
        vif_name=naming.device_name("tap", request.port_id.lower()),
    )


def _is_of_its_kind(request: PlugRequest, found: Wiring) -> bool:
    """Return True if the request's bridges fit the plugged kind."""
    return (request.bridge is None or found.needs_ovs) and (
        request.linux_bridge is None or found.kind is not Kind.OVS
    )

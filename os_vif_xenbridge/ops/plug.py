# SPDX-License-Identifier: Apache-2.0
"""The wiring that an operator's ``plug``, or a guest's line, asks for."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE, Kind, Wiring
from os_vif_xenbridge.ops import convert, kinds
from os_vif_xenbridge.ops.neutron.client import NeutronPort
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


@dataclasses.dataclass(frozen=True)
class Decision:
    wiring: Wiring
    found: Wiring | None = None
    """What the port is marked with."""
    reason: str = ""
    """Why the kind is not the one that the request or the mark suggests."""

    @property
    def replaces(self) -> Wiring | None:
        """Return the wiring of the wrong kind that must go first."""
        is_wrong = self.found and self.found.kind is not self.wiring.kind
        return self.found if is_wrong and self.reason else None

    def apply(self, host: Host) -> None:
        if self.replaces:
            convert.convert(host, self.replaces, self.wiring)
        else:
            host.plug(self.wiring)

    def dry_run(self, host: Host) -> list[Difference]:
        if self.replaces is None:
            return host.dry_run(self.wiring)
        convert.require_convertible(
            host.read_nic(Nic(self.replaces)), self.wiring
        )
        return [
            Difference(
                Code.WRONG_KIND,
                f"port {self.wiring.port_id}",
                f"plugged as {self.wiring.kind.value}, since {self.reason}",
                f"plugged as {self.replaces.kind.value}",
            )
        ]


def decide(
    host: Host, request: PlugRequest, bound: NeutronPort | None = None
) -> Decision:
    """Complete a request from the evidence and the port's mark.

    :param bound: the port, if neutron has it bound to this host.
    """
    in_kernel = host.recorded(request.port_id.lower(), Kind.LINUX_BRIDGE)
    seen = {request.kind, in_kernel.kind if in_kernel else None}
    evidence = None
    # A host can run both agents, so its evidence is only about OVS ports.
    if bound or Kind.LINUX_BRIDGE not in seen:
        evidence = kinds.evidence(host, request.port_id, bound)
    is_linux = evidence and evidence.kind is Kind.LINUX_BRIDGE
    kind = Kind.LINUX_BRIDGE if is_linux else request.kind
    found = host.recorded(request.port_id.lower(), kind)
    if evidence is None or _stays_hybrid(evidence, found):
        return Decision(_merged(request, found, host.settings), found)
    right = _as_evidence_says(request, evidence, found)
    wiring = _merged(
        right, _as_kind(found, right, host.settings), host.settings
    )
    if _contradicts(request, right):
        raise exceptions.ConflictError(
            f"port {wiring.port_id} must be plugged as {wiring.kind.value}, "
            f"since {evidence.source}: give the guest "
            f"bridge={BridgeKey.from_wiring(wiring)}, or 'xenbridge plug' no "
            "--bridge and no --linux-bridge"
        )
    before = found.kind if found else request.kind
    return Decision(
        wiring, found, "" if before is wiring.kind else evidence.source
    )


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

# SPDX-License-Identifier: Apache-2.0
"""The wiring that an operator's ``plug`` asks for."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import config, naming
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.wiring import USUAL_BRIDGE, Kind, Wiring


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """None stands for what was left out."""

    port_id: str
    mac: str
    instance_id: str | None = None
    name: str | None = None
    mtu: int | None = None
    bridge: str | None = None
    linux_bridge: str | None = None

    @property
    def kind(self) -> Kind:
        if self.linux_bridge is None:
            return Kind.OVS
        return Kind.HYBRID if self.bridge else Kind.LINUX_BRIDGE


def wiring_for(host: Host, request: Request) -> Wiring:
    """What the request leaves out keeps the value that the port has."""
    asked = from_scratch(request, host.settings)
    found = recorded(host, request)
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


def recorded(host: Host, request: Request) -> Wiring | None:
    """Ask OVSDB only if need be: a Linux bridge host has none."""
    port_id = request.port_id.lower()
    in_kernel = host.recorded(port_id, ask_ovs=False)
    kind = in_kernel.kind if in_kernel else request.kind
    return in_kernel if kind is Kind.LINUX_BRIDGE else host.recorded(port_id)


def from_scratch(request: Request, settings: config.Settings) -> Wiring:
    bridge = USUAL_BRIDGE if request.bridge is None else request.bridge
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


def _is_of_its_kind(request: Request, found: Wiring) -> bool:
    """If not, the plug is refused until the port has been unplugged."""
    return (request.bridge is None or found.needs_ovs) and (
        request.linux_bridge is None or found.kind is not Kind.OVS
    )

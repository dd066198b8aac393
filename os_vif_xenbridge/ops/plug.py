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
    instance_id: str
    mac: str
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
    asked = _from_scratch(request, host.settings)
    recorded = host.recorded(asked.port_id, ask_ovs=False)
    if (recorded or asked).needs_ovs:
        recorded = host.recorded(asked.port_id)
    if recorded is None or not _is_of_its_kind(request, recorded):
        return asked
    given = {
        "instance_name": asked.instance_id != recorded.instance_id
        or request.name is not None,
        "mtu": request.mtu is not None,
        "integration_bridge": request.bridge is not None,
        "linux_bridge": request.linux_bridge is not None,
        "instance_id": True,
        "mac": True,
        "isolate": True,
    }
    changes = {
        f: getattr(asked, f) for f, is_given in given.items() if is_given
    }
    if recorded.kind is not Kind.OVS:
        changes.pop("instance_name", None)
    return dataclasses.replace(recorded, **changes)


def _is_of_its_kind(request: Request, recorded: Wiring) -> bool:
    """If not, the plug is refused until the port has been unplugged."""
    return (request.bridge is None or recorded.needs_ovs) and (
        request.linux_bridge is None or recorded.kind is not Kind.OVS
    )


def _from_scratch(request: Request, settings: config.Settings) -> Wiring:
    bridge = USUAL_BRIDGE if request.bridge is None else request.bridge
    return settings.wiring(
        request.kind,
        request.port_id,
        request.instance_id,
        request.mac,
        mtu=request.mtu,
        instance_name=request.name or "",
        integration_bridge="" if request.kind is Kind.LINUX_BRIDGE else bridge,
        linux_bridge=request.linux_bridge or "",
        vif_name=naming.device_name("tap", request.port_id.lower()),
    )

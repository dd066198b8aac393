# SPDX-License-Identifier: Apache-2.0
"""Turn os-vif's objects into the wiring that they ask for. No I/O."""

from __future__ import annotations

from typing import Any

from os_vif.objects import instance_info
from os_vif.objects import vif as vif_objects

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import Create, Kind, Wiring


def wiring_for(
    vif: vif_objects.VIFBase,
    instance: instance_info.InstanceInfo,
    settings: Settings,
) -> Wiring:
    kind = kind_of(vif)
    port_id = port_id_of(vif)
    profile = _ovs_profile(vif)
    network = _optional(vif, "network")
    return settings.wiring(
        kind,
        port_id,
        _required(instance, "uuid", "instance_info.uuid"),
        _required(vif, "address", "vif.address"),
        mtu=_optional(network, "mtu") or None,
        iface_id=_optional(profile, "interface_id"),
        integration_bridge=(
            ""
            if kind is Kind.LINUX_BRIDGE
            else _required(network, "bridge", "vif.network.bridge")
        ),
        datapath_type=_optional(profile, "datapath_type") or "",
        instance_name=_optional(instance, "name") or "",
        **(
            _ovs_fields(vif)
            if kind is Kind.OVS
            else _bridge_fields(vif, network)
        ),
    )


def port_id_of(vif: vif_objects.VIFBase) -> str:
    return naming.normalise_port_id(_required(vif, "id", "vif.id"))


def instance_id_of(instance: instance_info.InstanceInfo) -> str | None:
    return (_optional(instance, "uuid") or "").lower() or None


def kind_of(vif: vif_objects.VIFBase) -> Kind:
    if isinstance(vif, vif_objects.VIFOpenVSwitch):
        return Kind.OVS
    if isinstance(vif, vif_objects.VIFBridge):
        profile = _optional(vif, "port_profile")
        if isinstance(profile, vif_objects.VIFPortProfileOpenVSwitch):
            return Kind.HYBRID
        return Kind.LINUX_BRIDGE
    raise exceptions.InvalidVIFError(
        f"a {type(vif).__name__} is not supported: only VIFOpenVSwitch and "
        "VIFBridge are"
    )


def _ovs_fields(vif: vif_objects.VIFBase) -> dict[str, Any]:
    return {
        "vif_name": _optional(vif, "vif_name") or "",
        "create": _what_to_create(_ovs_profile(vif)),
    }


def _bridge_fields(
    vif: vif_objects.VIFBase, network: object
) -> dict[str, Any]:
    if _optional(_ovs_profile(vif), "create_tap"):
        raise exceptions.InvalidVIFError(
            "port_profile.create_tap is not supported on a VIFBridge, whose "
            "vif_name is taken by the port that neutron filters"
        )
    return {
        "vif_name": _required(vif, "vif_name", "vif.vif_name"),
        "linux_bridge": _required(vif, "bridge_name", "vif.bridge_name"),
        "bridge_interface": _optional(network, "bridge_interface") or "",
    }


def _what_to_create(profile: object) -> Create:
    if _optional(profile, "create_tap"):
        if _optional(profile, "multiqueue"):
            return Create.MULTIQUEUE_TAP
        return Create.TAP
    if _optional(profile, "create_port"):
        return Create.PORT
    return Create.NOTHING


def _ovs_profile(vif: vif_objects.VIFBase) -> object:
    profile = _optional(vif, "port_profile")
    if profile is None or isinstance(
        profile, vif_objects.VIFPortProfileOpenVSwitch
    ):
        return profile
    raise exceptions.InvalidVIFError(
        f"a {type(profile).__name__} is not supported as vif.port_profile: "
        "only VIFPortProfileOpenVSwitch is"
    )


def _optional(source: Any, field: str) -> Any:
    """Read a field that may be unset, or unknown to an older os-vif."""
    if source is None or field not in source:
        return None
    return getattr(source, field)


def _required(source: object, field: str, label: str) -> str:
    value = _optional(source, field)
    if not value:
        raise exceptions.InvalidVIFError(f"{label} is missing")
    return str(value)

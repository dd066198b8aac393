# SPDX-License-Identifier: Apache-2.0
"""Turn os-vif's objects into the wiring that they ask for. No I/O."""

from __future__ import annotations

from typing import Any

from os_vif.objects import instance_info
from os_vif.objects import vif as vif_objects

from os_vif_xenbridge import config, exceptions, wiring


def wiring_for(
    vif: vif_objects.VIFBase,
    instance: instance_info.InstanceInfo,
    settings: config.Settings,
) -> wiring.Wiring:
    kind = kind_of(vif)
    port_id = port_id_of(vif)
    profile = _ovs_profile(vif)
    network = _optional(vif, "network")
    return wiring.Wiring(
        kind=kind,
        port_id=port_id,
        instance_id=_required(instance, "uuid", "instance_info.uuid").lower(),
        mac=_required(vif, "address", "vif.address").lower(),
        mtu=_optional(network, "mtu") or settings.network_device_mtu,
        iface_id=(_optional(profile, "interface_id") or port_id).lower(),
        integration_bridge=(
            ""
            if kind is wiring.Kind.LINUX_BRIDGE
            else _required(network, "bridge", "vif.network.bridge")
        ),
        isolate=settings.isolate_vif,
        datapath_type=_optional(profile, "datapath_type") or "",
        **(
            _ovs_fields(vif, instance, settings)
            if kind is wiring.Kind.OVS
            else _bridge_fields(vif)
        ),
    )


def port_id_of(vif: vif_objects.VIFBase) -> str:
    return wiring.normalise_port_id(_required(vif, "id", "vif.id"))


def instance_id_of(instance: instance_info.InstanceInfo) -> str | None:
    return (_optional(instance, "uuid") or "").lower() or None


def kind_of(vif: vif_objects.VIFBase) -> wiring.Kind:
    if isinstance(vif, vif_objects.VIFOpenVSwitch):
        return wiring.Kind.OVS
    if isinstance(vif, vif_objects.VIFBridge):
        profile = _optional(vif, "port_profile")
        if isinstance(profile, vif_objects.VIFPortProfileOpenVSwitch):
            return wiring.Kind.HYBRID
        return wiring.Kind.LINUX_BRIDGE
    raise exceptions.InvalidVIFError(
        f"a {type(vif).__name__} is not supported: only VIFOpenVSwitch and "
        "VIFBridge are"
    )


def _ovs_fields(
    vif: vif_objects.VIFBase,
    instance: instance_info.InstanceInfo,
    settings: config.Settings,
) -> dict[str, Any]:
    name = _optional(instance, "name") or ""
    if not name.isprintable():
        raise exceptions.InvalidVIFError(
            f"instance_info.name {name!r} holds an unprintable character"
        )
    return {
        "instance_name": name,
        "vif_name": _optional(vif, "vif_name") or "",
        "link_type": wiring.LinkType(settings.link_type),
        "create": _what_to_create(_ovs_profile(vif)),
    }


def _bridge_fields(vif: vif_objects.VIFBase) -> dict[str, Any]:
    if _optional(_ovs_profile(vif), "create_tap"):
        raise exceptions.InvalidVIFError(
            "port_profile.create_tap is not supported on a VIFBridge, whose "
            "vif_name is taken by the port that neutron filters"
        )
    return {
        "vif_name": _required(vif, "vif_name", "vif.vif_name"),
        "linux_bridge": _required(vif, "bridge_name", "vif.bridge_name"),
    }


def _what_to_create(profile: object) -> wiring.Create:
    if _optional(profile, "create_tap"):
        if _optional(profile, "multiqueue"):
            return wiring.Create.MULTIQUEUE_TAP
        return wiring.Create.TAP
    if _optional(profile, "create_port"):
        return wiring.Create.PORT
    return wiring.Create.NOTHING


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

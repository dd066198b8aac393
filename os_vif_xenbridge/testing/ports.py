# SPDX-License-Identifier: Apache-2.0
"""Neutron ports, as the objects that nova hands to os-vif."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any
import uuid

import os_vif
from os_vif import objects as os_vif_objects
from os_vif.objects import instance_info, network, vif

from os_vif_xenbridge.model import naming, wiring


def _uuid_for(label: str) -> str:
    return str(uuid.UUID(bytes=hashlib.sha256(label.encode()).digest()[:16]))


@dataclasses.dataclass
class Port:
    vif: Any
    instance: instance_info.InstanceInfo

    @property
    def id(self) -> str:
        return str(self.vif.id)

    @property
    def mac(self) -> str:
        return str(self.vif.address)

    @property
    def bridge(self) -> str:
        """The interim bridge."""
        return naming.interim_bridge_name(self.id)

    def plug(self) -> None:
        os_vif.plug(self.vif, self.instance)

    def unplug(self) -> None:
        os_vif.unplug(self.vif, self.instance)


def port(
    number: int = 1,
    kind: str = "ovs",
    *,
    vm: int | None = None,
    port_id: str | None = None,
    bridge: str | None = None,
    mtu: int | None = 1500,
    plugin: str = "xenbridge",
    **profile: object,
) -> Port:
    """Make a port whose ids and MAC address follow from its number.

    :param kind: ``ovs``, ``hybrid`` or ``linuxbridge``.
    :param vm: the number of its instance, if not the port's own.
    :param bridge: the network's bridge, if not br-int or ``brq-test``.
    :param profile: fields of the OVS port profile.
    """
    os_vif_objects.register_all()
    port_id = port_id or _uuid_for(f"port {number}")
    vm = number if vm is None else vm
    uses_ovs = wiring.Kind(kind) is not wiring.Kind.LINUX_BRIDGE
    bridge = bridge or ("br-int" if uses_ovs else "brq-test")
    made: Any = (vif.VIFOpenVSwitch if kind == "ovs" else vif.VIFBridge)(
        id=port_id,
        plugin=plugin,
        address="fa:16:3e:" + number.to_bytes(3, "big").hex(":"),
        vif_name=naming.device_name("tap", port_id),
        bridge_name=(
            naming.device_name("qbr", port_id) if kind == "hybrid" else bridge
        ),
        network=network.Network(id=_uuid_for(bridge), bridge=bridge, mtu=mtu),
    )
    if uses_ovs:
        made.port_profile = vif.VIFPortProfileOpenVSwitch(
            **{"interface_id": port_id, **profile}
        )
    instance = instance_info.InstanceInfo(
        uuid=_uuid_for(f"instance {vm}"), name=f"instance-{vm:08x}"
    )
    return Port(made, instance)

# SPDX-License-Identifier: Apache-2.0
"""Find the neutron ports of devices that carry no id, by MAC address."""

from __future__ import annotations

import collections

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.neutron import Neutron, Port
from os_vif_xenbridge.snapshot import HostSnapshot, Stray


def identify(snapshot: HostSnapshot, neutron: Neutron) -> None:
    """Give each stray its port and its network's MTU, or else a doubt."""
    ports = {port.id: port for port in neutron.ports_here()}
    by_mac = collections.defaultdict(list)
    for port in ports.values():
        by_mac[port.mac].append(port)
    for stray in snapshot.strays:
        if stray.mac and not stray.port_ids:
            fitting = by_mac[stray.mac]
            stray.doubt = _doubt(stray, fitting, snapshot, neutron.host)
            if not stray.doubt:
                stray.port_ids, stray.is_known_by_mac = {fitting[0].id}, True
        # Xen's script leaves the devices at 1500, whatever the network has.
        if stray.port_id in ports:
            stray.mtu = neutron.mtu(ports[stray.port_id]) or stray.mtu


def _doubt(
    stray: Stray, fitting: list[Port], snapshot: HostSnapshot, host: str
) -> str:
    if not fitting:
        return (
            f"no port that is bound to {host} has MAC address {stray.mac}: "
            f"run 'openstack port set --host {host} PORT' for its port"
        )
    port, *others = fitting
    if others:
        ids = " and ".join(sorted(each.id for each in fitting))
        return (
            f"ports {ids} have its MAC address: run 'xenbridge plug "
            f"--from-neutron --port ID --instance {stray.instance_id or 'ID'}'"
            " for the right one"
        )
    if (plugged := snapshot.nics.get(port.id)) and plugged.devices:
        return (
            f"port {port.id} has its MAC address, but is in use by "
            + ", ".join(plugged.device_names)
        )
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

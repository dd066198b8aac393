# SPDX-License-Identifier: Apache-2.0
"""Why Xen cannot run an instance. Each answer is empty if it can. No I/O."""

from __future__ import annotations

from typing import Any

from nova import block_device, exception
from nova.virt import configdrive
from nova.virt.libvirt import blockinfo

from os_vif_xenbridge.nova import vif_driver
from os_vif_xenbridge.nova.xen import domain, properties

NO_VOLUMES = "The Xen driver does not support volumes"


def to_new_disks(instance: Any, image_meta: Any, mappings: Any) -> str:
    """For a boot, a rebuild, an unshelve or a move to this host."""
    return _joined(
        NO_VOLUMES if any(disk.is_volume for disk in mappings) else "",
        properties.unmet(image_meta, instance.flavor),
        _to_config_drive(instance, mappings),
    )


def to_restart(instance: Any, image_meta: Any, network_info: Any) -> str:
    """For a hard reboot, a start or a rescue."""
    return _joined(
        properties.unmet(image_meta, instance.flavor), to_ports(network_info)
    )


def to_ports(network_info: Any) -> str:
    return _joined(
        *(
            f"Xen cannot use port {vif['id']}, whose vnic_type is "
            f"{vif['vnic_type']} and vif_type {vif['type']}"
            for vif in network_info or ()
            if not _is_bridged(vif)
        )
    )


def _is_bridged(vif: Any) -> bool:
    try:
        return vif_driver.for_plugin(vif) is not None
    except exception.NovaException:
        # Nova itself knows no such type.
        return False


def _to_config_drive(instance: Any, mappings: Any) -> str:
    if not configdrive.required_by(instance):
        return ""
    if blockinfo.get_config_drive_type() != "cdrom":
        return ""
    flavor = instance.flavor
    ephemeral = sum(map(block_device.new_format_is_ephemeral, mappings))
    has_swap = any(map(block_device.new_format_is_swap, mappings))
    return domain.lack_of_room(
        1
        + (ephemeral or bool(flavor.ephemeral_gb))
        + (has_swap or bool(flavor.swap))
    )


def _joined(*causes: str) -> str:
    return ". ".join(filter(None, causes))

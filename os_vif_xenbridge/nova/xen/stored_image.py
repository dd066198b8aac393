# SPDX-License-Identifier: Apache-2.0
"""Keep nova's record of an instance's image in line with its disk.

The API writes the new image into that record before it asks for a rebuild, and
nova does not take that back when the rebuild is refused.
"""

from __future__ import annotations

from typing import Any

from nova import objects, utils
from nova.virt.libvirt import blockinfo, config
from oslo_log import log as logging
from oslo_utils import strutils

from os_vif_xenbridge.nova.xen import properties

LOG = logging.getLogger(__name__)

_PREFIX = "image_"


def restore(instance: Any, image_ref: str, metadata: dict[str, str]) -> None:
    """Go back to the image and the system metadata from before a rebuild."""
    instance.system_metadata = {
        key: value
        for key, value in instance.system_metadata.items()
        if not key.startswith(_PREFIX)
    } | {k: v for k, v in metadata.items() if k.startswith(_PREFIX)}
    instance.image_ref = image_ref
    _inherit(instance)
    for field in ("kernel_id", "ramdisk_id"):
        setattr(instance, field, metadata.get(_PREFIX + field, ""))
    instance.auto_disk_config = strutils.bool_from_string(
        metadata.get(f"{_PREFIX}auto_disk_config")
    )


def restore_for_scheduler(context: Any, instance: Any) -> None:
    """Restore the request spec's image, which a later unshelve uses."""
    try:
        spec = objects.RequestSpec.get_by_instance_uuid(context, instance.uuid)
        spec.image = instance.image_meta
        spec.image.properties.img_hv_type = "xen"
        spec.save()
    except Exception as error:
        # A cell's conductor may have no access to the API's database.
        LOG.warning(
            "Cannot restore the image in the request spec: %s",
            error,
            instance=instance,
        )


def drop_unmet(instance: Any, defined: Any) -> None:
    """Forget what a refused image asked for, so that the old disk can boot.

    The scheduler can refuse a rebuild without a word to this host. The old
    image's properties are then lost, but the domain still shows their effect.
    """
    metadata = instance.system_metadata
    unmet = [key for key in metadata if _is_unmet(key, metadata[key])]
    if not unmet:
        return
    LOG.warning(
        "Xen cannot provide %s, so the instance keeps the hardware it had",
        ", ".join(f"{key}={metadata[key]}" for key in unmet),
        instance=instance,
    )
    for key in unmet:
        del metadata[key]
    for name, value in _hardware(defined).items():
        metadata.pop(_PREFIX + name, None)
        if value:
            metadata[_PREFIX + name] = value
    # A rescue boots this image unless it is given another.
    metadata[f"{_PREFIX}base_image_ref"] = instance.image_ref
    _inherit(instance)


def drop_foreign_buses(instance: Any) -> None:
    """Forget a bus that QEMU lacks. Nova would refuse it at every reboot."""
    for key in (f"{_PREFIX}hw_cdrom_bus", f"{_PREFIX}hw_disk_bus"):
        bus = instance.system_metadata.get(key)
        if bus and not blockinfo.is_disk_bus_valid_for_virt("qemu", bus):
            del instance.system_metadata[key]


def _inherit(instance: Any) -> None:
    """Update nova's second copy of the fields that define the domain."""
    for field in ("architecture", "os_type", "vm_mode"):
        setattr(instance, field, instance.system_metadata.get(_PREFIX + field))


def _is_unmet(key: str, value: str) -> bool:
    if not key.startswith(_PREFIX):
        return False
    image = utils.get_image_from_system_metadata({key: value})
    return bool(properties.unmet(objects.ImageMeta.from_dict(image)))


def _hardware(defined: Any) -> dict[str, str | None]:
    if defined is None:
        return {}
    is_scsi = any(
        isinstance(device, config.LibvirtConfigGuestDisk)
        and device.target_dev == "sda"
        for device in defined.devices
    )
    is_e1000 = any(
        isinstance(device, config.LibvirtConfigGuestInterface)
        and device.model == "e1000"
        for device in defined.devices
    )
    return {
        "hw_disk_bus": "scsi" if is_scsi else None,
        "hw_vif_model": "e1000" if is_e1000 else None,
    }

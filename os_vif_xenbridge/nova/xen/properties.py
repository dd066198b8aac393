# SPDX-License-Identifier: Apache-2.0
"""What an image or a flavor may ask of a guest's hardware. No I/O.

libvirt ignores much that Xen lacks, such as a TPM or a disk quota. So all
that is not known to be met is refused, a later nova's properties too.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_ABOUT_HARDWARE = (
    "accel_",
    "hide_hypervisor_id",
    "hw_",
    "img_hide_hypervisor_id",
    "os_require_quiesce",
    "os_secure_boot",
    "pci_passthrough_",
    "quota_",
)
_NOT_A_REQUEST = ("hw_rng_allowed", "hw_video_ram_max_mb")
_OFF = ("0", "disabled", "false", "no", "none", "off")
_MET = {
    "disk_format": ("raw", "qcow2"),
    "hw_architecture": ("x86_64", "i686"),
    "hw_cdrom_bus": ("ide",),
    "hw_cpu_policy": ("shared",),
    "hw_disk_bus": ("ide", "scsi"),
    "hw_firmware_type": ("bios",),
    "hw_machine_type": ("xenfv",),
    "hw_pointer_model": ("usbtablet",),
    "hw_video_model": ("cirrus",),
    "hw_vif_model": ("e1000", "rtl8139"),
    "hw_vm_mode": ("hvm",),
    "os_secure_boot": ("optional", "disabled"),
}


def unmet(image_meta: Any, flavor: Any = None) -> str:
    """Name each request that a Xen guest cannot have; empty if none."""
    causes = [
        f"the {source}'s {name}={value}{_alternatives(name)}"
        for source, name, value in _requests(image_meta, flavor)
        if not _is_met(name, str(value).lower())
    ]
    return f"Xen cannot provide {'; '.join(causes)}" if causes else ""


def _requests(image_meta: Any, flavor: Any) -> Iterator[tuple[str, str, Any]]:
    if "disk_format" in image_meta:
        yield "image", "disk_format", image_meta.disk_format
    for name in image_meta.properties.fields:
        if (value := image_meta.properties.get(name)) is not None:
            yield "image", name, value
    extra_specs = {} if flavor is None else flavor.extra_specs
    for name, value in sorted(extra_specs.items()):
        yield "flavor", name, value


def _is_met(name: str, value: str) -> bool:
    name = _as_images_spell(name)
    if name in _MET:
        return value in _MET[name]
    return (
        value in _OFF
        or name in _NOT_A_REQUEST
        or not name.startswith(_ABOUT_HARDWARE)
    )


def _alternatives(name: str) -> str:
    met = _MET.get(_as_images_spell(name))
    return f" (only {' or '.join(met)})" if met else ""


def _as_images_spell(name: str) -> str:
    return name.replace(":", "_")

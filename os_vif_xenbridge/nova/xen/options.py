# SPDX-License-Identifier: Apache-2.0
"""Nova's options: what Xen needs them to be, and what it cannot honour."""

from __future__ import annotations

from typing import Any

from oslo_config import cfg

from os_vif_xenbridge import exceptions

_NEEDED: dict[tuple[str, str], Any] = {
    ("libvirt", "connection_uri"): "xen:///system",
    ("libvirt", "virt_type"): "qemu",
    ("libvirt", "hw_machine_type"): ["x86_64=xenfv", "i686=xenfv"],
    # Has nova call each disk what the guest does.
    ("libvirt", "disk_prefix"): "xvd",
}

_ALLOWED: dict[tuple[str, str], tuple[Any, ...]] = {
    ("libvirt", "connection_uri"): ("xen:///system",),
    ("libvirt", "virt_type"): ("qemu",),
    ("libvirt", "hw_machine_type"): (
        _NEEDED["libvirt", "hw_machine_type"],
        ["x86_64=xenfv"],
    ),
    ("libvirt", "disk_prefix"): ("xvd",),
    ("libvirt", "images_type"): ("default", "qcow2", "flat", "raw"),
    # In any other format, a shelved instance could not come back to Xen.
    ("libvirt", "snapshot_image_format"): (None, "qcow2", "raw"),
    ("libvirt", "cpu_mode"): (None, "host-model", "none"),
}

_UNSUPPORTED = {
    "DEFAULT": ("vcpu_pin_set",),
    "compute": ("cpu_dedicated_set", "cpu_shared_set"),
    "devices": ("enabled_mdev_types",),
    "libvirt": (
        "cpu_model_extra_flags",
        "cpu_models",
        "enabled_perf_events",
        "file_backed_memory",
        "pmem_namespaces",
        "swtpm_enabled",
    ),
    "pci": ("device_spec",),
    "serial_console": ("enabled",),
    "spice": ("enabled",),
}


def adapt() -> None:
    """Change nova's defaults, and raise if a file contradicts them."""
    for (group, name), value in _NEEDED.items():
        cfg.CONF.set_default(name, value, group)
    contradictions = [
        f"[{group}] {name}"
        for (group, name), allowed in _ALLOWED.items()
        if _value(group, name) not in allowed
    ] + [
        f"[{group}] {name}"
        for group, names in _UNSUPPORTED.items()
        for name in names
        if _value(group, name)
    ]
    if contradictions:
        raise exceptions.InvalidOptionError(
            f"Xen cannot honour {', '.join(contradictions)}: take each out "
            "of nova's configuration"
        )


def _value(group: str, name: str) -> Any:
    """An option that this nova lacks is unset."""
    options = cfg.CONF if group == "DEFAULT" else cfg.CONF[group]
    return getattr(options, name, None)

# SPDX-License-Identifier: Apache-2.0
"""Nova's options: what Xen needs them to be, and what it cannot honour."""

from __future__ import annotations

import re
from typing import Any

from oslo_config import cfg
from oslo_log import log as logging

from os_vif_xenbridge import exceptions

LOG = logging.getLogger(__name__)

_NEEDED: dict[tuple[str, str], Any] = {
    ("libvirt", "connection_uri"): "xen:///system",
    ("libvirt", "virt_type"): "qemu",
    ("libvirt", "hw_machine_type"): ["x86_64=xenfv", "i686=xenfv"],
    # Has nova call each disk what the guest does.
    ("libvirt", "disk_prefix"): "xvd",
    # A guest gets no SMBIOS strings, so cloud-init would ask no metadata API.
    ("DEFAULT", "force_config_drive"): True,
}

_REPLACED: dict[tuple[str, str], tuple[re.Pattern[str], Any]] = {
    ("libvirt", "connection_uri"): (re.compile("qemu[:+].*"), "xen:///system"),
    ("libvirt", "virt_type"): (re.compile("kvm"), "qemu"),
    ("spice", "enabled"): (re.compile("True"), False),
}
"""What packages and installers write for KVM, and what Xen uses instead."""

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
        "live_migration_bandwidth",
        "pmem_namespaces",
        "swtpm_enabled",
    ),
    "pci": ("device_spec",),
    "serial_console": ("enabled",),
}


def adapt() -> None:
    """Change nova's defaults, and raise if a file contradicts them."""
    for (group, name), value in _NEEDED.items():
        cfg.CONF.set_default(name, value, _group(group))
    for (group, name), (for_kvm, value) in _REPLACED.items():
        if for_kvm.fullmatch(str(_value(group, name))):
            LOG.warning("Xen uses %s for %s", value, _place(group, name))
            cfg.CONF.set_override(name, value, group)
    contradictions = [
        _place(group, name)
        for (group, name), allowed in _ALLOWED.items()
        if _value(group, name) not in allowed
    ] + [
        _place(group, name)
        for group, names in _UNSUPPORTED.items()
        for name in names
        if _value(group, name)
    ]
    if _value("libvirt", "live_migration_with_native_tls") and _is_plain_tcp():
        contradictions.append(
            _place("libvirt", "live_migration_with_native_tls")
        )
    if contradictions:
        raise exceptions.InvalidOptionError(
            f"Xen cannot honour {', '.join(contradictions)}: take each out "
            "of nova's configuration"
        )


def _is_plain_tcp() -> bool:
    """Xen encrypts a migration only by sending it through libvirt's link."""
    if uri := _value("libvirt", "live_migration_uri"):
        return "+tcp:" in uri
    return _value("libvirt", "live_migration_scheme") in (None, "tcp")


def _place(group: str, name: str) -> str:
    """Name an option, and the file that sets it."""
    found = cfg.CONF.get_location(name, _group(group))
    is_in_file = found and found.location is cfg.Locations.user
    return f"[{group}] {name}" + (
        f" in {found.detail}" if found and is_in_file else ""
    )


def _group(name: str) -> str | None:
    return None if name == "DEFAULT" else name


def _value(group: str, name: str) -> Any:
    """An option that this nova lacks is unset."""
    options = cfg.CONF if group == "DEFAULT" else cfg.CONF[group]
    return getattr(options, name, None)

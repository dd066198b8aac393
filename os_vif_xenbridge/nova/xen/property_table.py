# SPDX-License-Identifier: Apache-2.0
"""What Xen does with each image property and flavor extra spec. No I/O.

A value is honoured, or else it is a preference or a promise. A guest boots
without a preference, and is refused without a promise. Names are spelt as in
an image, so the flavor's ``hw:cpu_policy`` is ``hw_cpu_policy``.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple


class Rule(NamedTuple):
    honoured: Container[str] = ()
    instead: str = ""
    """What the guest gets for any other value. Empty for a promise."""


class _AnyValue:
    def __contains__(self, value: object) -> bool:
        return True


def _preference(instead: str, *honoured: str) -> Rule:
    return Rule(honoured, instead)


def _promise(*honoured: str) -> Rule:
    return Rule(honoured)


_HONOURED = Rule(_AnyValue())
_PROMISE = _promise()
_IGNORED = _preference("nothing")
_TOPOLOGY = _preference("Xen's own CPU topology")
_X86 = _promise("x86_64", "i686")

RULES = {
    # Honoured, as given or by Xen's equivalent.
    "hw_rng_allowed": _HONOURED,
    "hw_video_ram_max_mb": _HONOURED,
    # Xen never swaps a guest's memory out.
    "hw_locked_memory": _HONOURED,
    # The snapshot of such a guest is refused while it runs.
    "os_require_quiesce": _HONOURED,
    # Preferences.
    "hw_auto_disk_config": _preference("a disk that it must grow itself"),
    "hw_boot_menu": _preference("no boot menu"),
    "hw_cdrom_bus": _preference("an IDE drive", "ide", "xen"),
    "hw_cpu_cores": _TOPOLOGY,
    "hw_cpu_max_cores": _TOPOLOGY,
    "hw_cpu_max_sockets": _TOPOLOGY,
    "hw_cpu_max_threads": _TOPOLOGY,
    "hw_cpu_sockets": _TOPOLOGY,
    "hw_cpu_threads": _TOPOLOGY,
    "hw_device_id": _preference("Xen's usual platform device"),
    "hw_disk_bus": _preference("Xen's PV disk, and IDE", "ide", "scsi", "xen"),
    "hw_disk_type": _IGNORED,
    "hw_floppy_bus": _preference("no floppy drive"),
    "hw_input_bus": _preference("a PS/2 keyboard"),
    "hw_ipxe_boot": _preference("a boot from its disk"),
    "hw_machine_type": _preference("Xen's own machine", "xenfv"),
    # Nova 31 accepts these three misspelt names.
    "hw_max_cpu_cores": _TOPOLOGY,
    "hw_max_cpu_sockets": _TOPOLOGY,
    "hw_max_cpu_threads": _TOPOLOGY,
    "hw_pmu": _preference("no performance counters"),
    "hw_pointer_model": _preference("a PS/2 mouse", "usbtablet"),
    "hw_qemu_guest_agent": _preference("no channel for the agent"),
    "hw_rescue_bus": _preference("the rescue disk as its first disk"),
    "hw_rescue_device": _preference("the rescue disk as its first disk"),
    "hw_rng_model": _preference("the CPU's random numbers"),
    "hw_rng_rate_bytes": _IGNORED,
    "hw_rng_rate_period": _IGNORED,
    "hw_scsi_model": _preference("Xen's PV disk, and LSI SCSI"),
    "hw_serial_port_count": _preference("one serial port", "1"),
    "hw_sound_model": _preference("no sound card"),
    "hw_time_hpet": _preference("Xen's usual timers"),
    "hw_usb_model": _preference("Xen's own USB controller"),
    "hw_video_model": _preference("a Cirrus card", "cirrus"),
    "hw_video_ram": _preference("Xen's usual video memory"),
    "hw_vif_model": _preference(
        "Xen's PV NIC, and an RTL8139", "e1000", "netfront", "rtl8139"
    ),
    "hw_vif_multiqueue_enabled": _preference("the queues of Xen's PV NIC"),
    "hw_virtio_packed_ring": _IGNORED,
    "hw_watchdog_action": _preference("no watchdog card"),
    # These say how to meet a promise, which is refused itself.
    "hw_cpu_realtime_mask": _IGNORED,
    "hw_ephemeral_encryption_format": _IGNORED,
    "hw_mem_encryption_model": _IGNORED,
    "hw_pci_numa_affinity_policy": _IGNORED,
    "hw_tpm_model": _IGNORED,
    "hw_tpm_secret_security": _IGNORED,
    # Promises.
    "disk_format": _promise("raw", "qcow2"),
    "hw_architecture": _X86,
    "hw_cpu_dedicated_mask": _PROMISE,
    "hw_cpu_policy": _promise("shared"),
    "hw_cpu_realtime": _PROMISE,
    "hw_cpu_thread_policy": _promise("prefer"),
    "hw_emulation_architecture": _X86,
    "hw_emulator_threads_policy": _promise("share"),
    "hw_ephemeral_encryption": _PROMISE,
    "hw_ephemeral_encryption_secret_uuid": _PROMISE,
    "hw_firmware_stateless": _PROMISE,
    "hw_firmware_type": _promise("bios"),
    "hw_hide_hypervisor_id": _PROMISE,
    "hw_maxphysaddr_bits": _PROMISE,
    "hw_maxphysaddr_mode": _PROMISE,
    "hw_mem_encryption": _PROMISE,
    "hw_mem_page_size": _promise("small", "any", "4", "4kb", "4kib"),
    "hw_numa_cpus": _PROMISE,
    "hw_numa_mem": _PROMISE,
    "hw_numa_nodes": _PROMISE,
    "hw_pmem": _PROMISE,
    "hw_redirected_usb_ports": _PROMISE,
    "hw_tpm_version": _PROMISE,
    "hw_viommu_model": _PROMISE,
    "hw_vm_mode": _promise("hvm"),
    "os_secure_boot": _promise("optional"),
}

_ABOUT_HARDWARE = (
    "accel_",
    "hide_hypervisor_id",
    "hw_",
    "img_hide_hypervisor_id",
    "pci_passthrough_",
    "quota_",
)


def rule_for(name: str) -> Rule:
    """Return the rule for an image property or an extra spec.

    libvirt silently ignores much that Xen lacks, such as a disk quota. So a
    request for hardware that is not in the table counts as a promise.
    """
    name = name.replace(":", "_").partition(".")[0]
    unknown = _PROMISE if name.startswith(_ABOUT_HARDWARE) else _HONOURED
    return RULES.get(name, unknown)

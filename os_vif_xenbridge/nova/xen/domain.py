# SPDX-License-Identifier: Apache-2.0
"""Turn the domain that nova would give QEMU into one for Xen. No I/O."""

from __future__ import annotations

from typing import Any

from nova import block_device, exception
from nova.virt.libvirt import config

_EMULATED_DISKS = 4


def adapt(guest: Any, console_log: str) -> None:
    guest.virt_type = "xen"
    # libvirt would ignore these, but still show them in the XML.
    guest.cpu = guest.sysinfo = guest.os_smbios = guest.iothreads = None
    guest.os_bootmenu = False
    guest.membacking = None
    guest.features = _only(
        guest.features,
        config.LibvirtConfigGuestFeatureACPI,
        config.LibvirtConfigGuestFeatureAPIC,
    )
    # It would refuse nova's balloon and USB controller, and adds its own.
    guest.devices = _only(
        guest.devices,
        config.LibvirtConfigGuestDisk,
        config.LibvirtConfigGuestGraphics,
        config.LibvirtConfigGuestInput,
        config.LibvirtConfigGuestInterface,
        config.LibvirtConfigGuestVideo,
    )
    guest.add_device(_serial_port(console_log))
    disks = _only(guest.devices, config.LibvirtConfigGuestDisk)
    for slot, disk in enumerate(disks):
        _adapt_disk(disk, slot)
    for video in _only(guest.devices, config.LibvirtConfigGuestVideo):
        video.type = "cirrus"


def lack_of_room(disks: int) -> str:
    """Return why no config drive fits after these disks, or ""."""
    if disks < _EMULATED_DISKS:
        return ""
    return (
        f"Xen has room for a config drive beside {_EMULATED_DISKS - 1} "
        f"disks, and this instance has {disks}"
    )


def _only(elements: list[Any], *kinds: type) -> list[Any]:
    return [element for element in elements if isinstance(element, kinds)]


def _adapt_disk(disk: Any, slot: int) -> None:
    """Give a disk the name that Xen expects, instead of ``vda``."""
    if disk.source_device == "cdrom" and (cause := lack_of_room(slot)):
        raise exception.InvalidInput(reason=cause)
    # Either is a PV disk too. The first four "xvd" are emulated as IDE.
    prefix = "sd" if disk.target_bus == "scsi" else "xvd"
    if prefix == "xvd":
        disk.target_bus = "xen"
    disk.target_dev = block_device.generate_device_name(prefix, slot)
    disk.driver_cache = disk.driver_io = None


def _serial_port(console_log: str) -> Any:
    """Return a serial port that writes to a file.

    Xen keeps no log of the pty that nova asks for.
    """
    serial = config.LibvirtConfigGuestSerial()
    serial.type = "file"
    serial.source_path = console_log
    return serial

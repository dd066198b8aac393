# SPDX-License-Identifier: Apache-2.0
"""Give a guest's devices in dom0 their network's MTU.

libvirt does not pass ``<mtu>`` on, and Xen's ``vif-openvswitch`` sets none.
Plugging again would do it too, but could race with an unplug and leave a
deleted guest's wiring behind.
"""

from __future__ import annotations

import pathlib
from typing import Any

from nova import exception
from nova.privsep import linux_net
from nova.virt.libvirt import config


def apply(guest: Any) -> None:
    for nic in guest.get_all_devices(config.LibvirtConfigGuestInterface):
        if nic.mtu and nic.target_dev:
            pv = nic.target_dev.removesuffix("-emu")
            for device in (pv, f"{pv}-emu"):
                _set(device, nic.mtu)


def _set(device: str, mtu: int) -> None:
    # The emulated device leaves when the guest loads PV drivers.
    if _read(device) in (None, mtu):
        return
    linux_net.set_device_mtu(device, mtu)
    # That call ignores an error from the kernel.
    if (found := _read(device)) not in (None, mtu):
        raise exception.InternalError(
            f"Device {device} has MTU {found}, and will not take its "
            f"network's {mtu}"
        )


def _read(device: str) -> int | None:
    try:
        return int(pathlib.Path(f"/sys/class/net/{device}/mtu").read_text())
    except OSError:
        return None

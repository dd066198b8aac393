# SPDX-License-Identifier: Apache-2.0
"""Wait until neutron's agent can read a device's ifindex."""

from __future__ import annotations

import dataclasses
import math
import os
import re

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import netlink, sysfs

_KERNEL_NAME = re.compile(rb"(?!\.\.?$)[^/:\s\0]{1,15}")


def wait_for_ifindex(
    device: str, timeout: float = 30, *, bridge: str | None = None
) -> int:
    """Return a device's ifindex, once sysfs and netlink agree on it.

    :param timeout: the most seconds to wait.
    :param bridge: also wait until the device is up and on this Linux bridge.
    :raises TimedOutError: naming the device and what was last seen.
    :raises UnavailableError: if netlink or sysfs fails.
    :raises ValueError: for a name that no device can have, or a bad timeout.
    """
    for name in (device, device if bridge is None else bridge):
        if not _KERNEL_NAME.fullmatch(os.fsencode(name)):
            raise ValueError(f"{name!r} cannot be the name of a device")
    if not 0 <= timeout < math.inf:
        raise ValueError(f"timeout {timeout} is not a number of seconds")
    deadline = Deadline.after(timeout)
    with netlink.Watch() as watch:
        while (seen := read_state(device, bridge)).obstacle:
            if deadline.expired():
                raise timed_out(device, seen.obstacle)
            watch.wait(deadline)
    return seen.ifindex


@dataclasses.dataclass(frozen=True)
class DeviceState:
    ifindex: int = 0
    obstacle: str = ""
    """Why the device is not ready. Empty if it is."""


def read_state(device: str, bridge: str | None) -> DeviceState:
    # An ifindex is not used twice, so if the two sources agree, all that
    # was read between them is of one device.
    in_sysfs = sysfs.ifindex(device)
    obstacle = _bridge_obstacle(device, bridge) if bridge else ""
    in_netlink = netlink.ifindex(device)
    if in_sysfs != in_netlink:
        return DeviceState(
            obstacle=f"with ifindex {in_sysfs} in sysfs but {in_netlink} "
            "in netlink"
        )
    if in_sysfs is None:
        return DeviceState(obstacle="absent")
    if obstacle:
        obstacle = f"with ifindex {in_sysfs}, {obstacle}"
    return DeviceState(in_sysfs, obstacle)


def timed_out(device: str, last_seen: str) -> exceptions.TimedOutError:
    return exceptions.TimedOutError(
        f"device {device} was not ready in time: last seen {last_seen}"
    )


def _bridge_obstacle(device: str, bridge: str) -> str:
    if not int(sysfs.attribute(device, "flags") or "0", 0) & sysfs.IFF_UP:
        return "down"
    if (found := sysfs.bridge_of(device)) != bridge:
        return f"on {found or 'no bridge'} and not on {bridge}"
    return ""

# SPDX-License-Identifier: Apache-2.0
"""What the kernel says of the guests' devices and the bridges' ports."""

from __future__ import annotations

from collections.abc import Iterator
import dataclasses

from os_vif_xenbridge.linux import plan, sysfs
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import GuestDevice, HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind

_FORWARDING = "3"
_STATES = {"0": "disabled", "1": "listening", "2": "learning", "4": "blocking"}


def inspect(host: HostSnapshot) -> None:
    for nic in host.nics.values():
        nic.devices = _with_state(nic.devices)
        if nic.wiring.kind is not Kind.OVS:
            nic.uplink_is_down = _is_up(nic.wiring.uplink) is False
            nic.faults += _blocked_ports(nic)
    for stray in host.strays:
        stray.guest_devices = _with_state(stray.guest_devices)
        # On the userspace datapath, an ofport outlives its device.
        gone = {*stray.devices} - {d.name for d in stray.guest_devices}
        stray.uplinks = [
            each for each in stray.uplinks if each.name not in gone
        ]


def _with_state(devices: list[GuestDevice]) -> list[GuestDevice]:
    return [
        dataclasses.replace(
            device, is_up=is_up, has_carrier=_has_carrier(device.name)
        )
        for device in devices
        if (is_up := _is_up(device.name)) is not None
    ]


def _is_up(device: str) -> bool | None:
    flags = sysfs.attribute(device, "flags")
    return bool(int(flags, 0) & sysfs.IFF_UP) if flags else None


def _has_carrier(device: str) -> bool:
    return sysfs.attribute(device, "carrier") == "1"


def _blocked_ports(nic: Nic) -> Iterator[Difference]:
    """Yield a difference for each bridge port that does not forward.

    A port with no carrier is reported elsewhere.
    """
    own = [each.name for each in plan.devices(nic.wiring) if each.bridge]
    for name in (*nic.device_names, *own):
        state = sysfs.attribute(name, "brport/state")
        if state not in (None, _FORWARDING) and _has_carrier(name):
            yield Difference(
                Code.BLOCKED,
                f"device {name}",
                f"forwarding on {sysfs.bridge_of(name)}",
                _STATES.get(state or "", "in an unknown state"),
                "wait for STP or switch it off on that bridge, or run "
                f"'bridge link set dev {name} state 3'",
            )

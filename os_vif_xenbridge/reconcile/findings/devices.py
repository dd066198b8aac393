# SPDX-License-Identifier: Apache-2.0
"""What is wrong with a guest's own devices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import GuestDevice
from os_vif_xenbridge.xen import names as xen_names


def state_faults(devices: Sequence[GuestDevice]) -> Iterator[Difference]:
    for device in devices:
        if device.is_up is False:
            yield Difference(
                Code.DEVICE_DOWN,
                f"device {device.name}",
                "up",
                "down",
                f"run 'ip link set {device.name} up' in dom0",
            )
    # The vif never has a carrier if the guest has no PV driver.
    if devices and all(d.is_up and d.has_carrier is False for d in devices):
        yield Difference(
            Code.NO_CARRIER,
            f"device {', '.join(device.name for device in devices)}",
            "a carrier",
            "none",
            "see that the guest has booted, and has brought its NIC up",
        )


def identity_faults(
    devices: Sequence[GuestDevice], mac: str, bridge: str
) -> Iterator[Difference]:
    nics: dict[str, list[GuestDevice]] = {}
    for device in devices:
        nics.setdefault(xen_names.nic_key(device.name), []).append(device)
    if len({_guest_of(nic, each) for nic, each in nics.items()}) > 1:
        yield Difference(
            Code.SECOND_VM,
            f"bridge {bridge}",
            "one guest's devices",
            " and ".join(map(_described, nics.values())),
            "stop the guest that does not own the port, and correct its "
            "configuration",
        )
    for nic in nics.values():
        if wrong := {device.mac for device in nic} - {"", mac}:
            yield Difference(
                Code.WRONG_MAC,
                f"device {', '.join(device.name for device in nic)}",
                f"the port's MAC address, {mac}",
                min(wrong),
                f"in the guest's configuration, give the NIC mac={mac} or "
                "else its own port, and restart the guest",
            )


def _guest_of(nic: str, devices: Sequence[GuestDevice]) -> str:
    """Return a key for the guest, which its stub domain shares."""
    for device in devices:
        if device.instance_name:
            return xen_names.guest_name(device.instance_name)
    ids = (device.instance_id for device in devices)
    return next(filter(None, ids), nic)


def _described(devices: Sequence[GuestDevice]) -> str:
    first = devices[0]
    guest = first.instance_name or first.instance_id
    return f"{first.name} of {guest}" if guest else first.name

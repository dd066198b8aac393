# SPDX-License-Identifier: Apache-2.0
"""What the kernel says of the bridges' ports, and of stray devices."""

from __future__ import annotations

from collections.abc import Iterator

from os_vif_xenbridge.linux import facts, plan, sysfs
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind

_FORWARDING = "3"
_STATES = {"0": "disabled", "1": "listening", "2": "learning", "4": "blocking"}


def inspect(host: HostSnapshot) -> None:
    for nic in host.nics.values():
        if nic.wiring.kind is not Kind.OVS:
            host.add_faults(nic, *_blocked_ports(nic))
    for stray in host.strays:
        stray.guest_devices = facts.with_state(stray.guest_devices)
        # On the userspace datapath, an ofport outlives its device.
        gone = {*stray.devices} - {d.name for d in stray.guest_devices}
        stray.uplinks = [
            each for each in stray.uplinks if each.name not in gone
        ]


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

# SPDX-License-Identifier: Apache-2.0
"""What is wrong for many ports at once."""

from __future__ import annotations

from os_vif_xenbridge.model import differences
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.snapshot import HostSnapshot


def switch_faults(snapshot: HostSnapshot) -> list[Difference]:
    """Return what is wrong for every port that Open vSwitch serves."""
    if difference := vswitchd_fault(snapshot):
        return [difference]
    return shared_bridge_faults(snapshot)


def vswitchd_fault(snapshot: HostSnapshot) -> Difference | None:
    if not snapshot.vswitchd_fault:
        return None
    return Difference(
        Code.VSWITCHD_DOWN,
        "ovs-vswitchd",
        "running",
        f"dead or stuck: {snapshot.vswitchd_fault}",
        "run 'systemctl restart ovs-vswitchd'",
    )


def shared_bridge_faults(
    snapshot: HostSnapshot, only: str | None = None
) -> list[Difference]:
    found = [
        Difference(
            Code.NO_FLOWS,
            f"bridge {name}",
            "flows",
            "none",
            f"restart {(snapshot.manager or Manager.AGENT).value}",
        )
        for name in sorted(snapshot.flowless)
        if only in (None, name)
    ]
    return [*found, *filter(None, [fail_mode_fault(snapshot)])]


def fail_mode_fault(snapshot: HostSnapshot) -> Difference | None:
    """Report an integration bridge that is not in secure mode.

    Every start of XAPI resets it, and neutron's agent does not notice.
    """
    if not (snapshot.has_xapi and snapshot.fails_open):
        return None
    return Difference(
        Code.FAILS_OPEN,
        f"bridge {snapshot.integration_bridge}",
        "fail mode secure",
        "a mode in which it forwards past every security group",
        "restart neutron's agent, and run 'xenbridge repair'",
    )


def unbridged_devices(snapshot: HostSnapshot) -> list[Difference]:
    """Leave out those for which xenstore names a port: it has the finding."""
    named = {d.name for devices in snapshot.lost.values() for d in devices}
    return [
        unbridged(name) for name in snapshot.unbridged if name not in named
    ]


def unbridged(device: str) -> Difference:
    """Report a device that is on no bridge, and of no plugged port."""
    return differences.unbridged(
        device,
        "an interim bridge",
        "run 'xenbridge plug' for its port, or add the device to its bridge, "
        "or reboot the guest",
    )

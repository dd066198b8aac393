# SPDX-License-Identifier: Apache-2.0
"""The least that the kernel needs for the devices of Linux bridge ports."""

import subprocess

from os_vif_xenbridge.testing import commands

GROUP = 7


def add_network(bridge):
    commands.run("ip", "link", "add", bridge, "up", "type", "bridge")


def plug(ports):
    """Make each port's bridge and veth pair, in one run of ``ip``."""
    lines = (line for port in ports for line in _devices(port))
    subprocess.run(
        ["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True
    )


def unplug(group):
    commands.run("ip", "link", "delete", "group", group, timeout=600)


def _devices(port):
    inner, outer = f"xbi{port.id[:11]}", port.vif.vif_name
    own = f"up arp off group {GROUP}"
    yield f"link add {port.bridge} {own} type bridge ageing_time 0"
    yield f"link add {inner} {own} master {port.bridge} type veth peer {outer}"
    yield f"link set {outer} up arp off master {port.vif.bridge_name}"

# SPDX-License-Identifier: Apache-2.0
"""The networks of two compute hosts, with this rig in neutron's role."""

import contextlib
import json
import pathlib
import subprocess
import sys

from os_vif_xenbridge.testing import commands, guests, namespaces, openvswitch

VLAN = 7
LINUX_BRIDGE = "brq-test"
OVS_PEER = "10.0.0.1"
LINUX_BRIDGE_PEER = "10.0.0.2"
PRIVSEP_GROUPS = (
    "os_vif_xenbridge_privileged",
    "vif_plug_ovs_privileged",
    "vif_plug_linux_bridge_privileged",
)


class Hypervisor:
    def __init__(self, name, ovs):
        self.name = name
        self.ovs = ovs
        self.namespace = ovs.namespace
        self.server = None
        ovs.add_integration_bridge()
        guests.neighbour(ovs, VLAN, OVS_PEER)
        self.ip("link", "add", LINUX_BRIDGE, "up", "type", "bridge")
        guests.Device(
            "peer", "02:00:00:00:00:02", LINUX_BRIDGE_PEER, host=self.namespace
        ).enslave(LINUX_BRIDGE)

    def ip(self, *arguments):
        with namespaces.entered(self.namespace):
            return commands.run("ip", *arguments)

    def links(self):
        """Return each device's ifindex and master, by its name."""
        return {
            link["ifname"]: (link["ifindex"], link.get("master"))
            for link in json.loads(self.ip("-json", "link"))
        }

    def state(self):
        rows = self.ovs.configuration()
        for row in rows.values():
            # A re-plug states the MTU of a guest's device, which had it.
            if row.get("name", "").startswith(("vnet", "x")) and (
                "attached-mac" in row["external_ids"]
            ):
                row.pop("mtu_request", None)
        return rows, self.links()

    def call_os_vif(self, verb, *objects):
        call = [verb, *(each.obj_to_primitive() for each in objects)]
        print(json.dumps(call), file=self.server.stdin, flush=True)
        error = json.loads(self.server.stdout.readline())
        assert error is None, error


@contextlib.contextmanager
def local(name):
    """The host whose plugins run inside nova-compute, as they really do."""
    with openvswitch.OpenVSwitch() as ovs:
        yield Hypervisor(name, ovs)


@contextlib.contextmanager
def remote(name, directory):
    with openvswitch.OpenVSwitch(namespace=namespaces.Namespace()) as ovs:
        host = Hypervisor(name, ovs)
        config = directory / "nova.conf"
        config.write_text(
            f"[oslo_concurrency]\nlock_path = {directory}\n"
            + "".join(
                f"[{group}]\novsdb_connection = {ovs.connection}\n"
                for group in ("os_vif_ovs", "os_vif_xenbridge")
            )
            + "".join(
                f"[{group}]\nhelper_command = privsep-helper\n"
                for group in PRIVSEP_GROUPS
            )
        )
        script = pathlib.Path(__file__).with_name("os_vif_server.py")
        with subprocess.Popen(
            [
                *(commands.locate("ip"), "netns", "exec", host.namespace.name),
                *(sys.executable, script, "--config-file", config),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as host.server:
            yield host

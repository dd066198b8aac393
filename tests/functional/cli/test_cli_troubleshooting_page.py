# SPDX-License-Identifier: Apache-2.0
"""Bring about each symptom in docs/troubleshooting.md, and run its example."""

import doctest
import pathlib
import re
import shlex
import subprocess

import os_vif
import pytest

from os_vif_xenbridge.testing import commands, guests, ports

PAGE = pathlib.Path(__file__).parents[3] / "docs/troubleshooting.md"
EXAMPLES = {
    section.partition("\n")[0]: "".join(
        re.findall(r"```console\n(.*?)```", section, re.DOTALL)
    )
    for section in PAGE.read_text().split("\n## ")[1:]
    if "```console" in section
}
PORT = "0a1b2c3d-1111-4222-8333-444455556666"
UPLINK = "xbu0a1b2c3d-11"


def no_integration_bridge(ovs, boot):
    ovs.vsctl("del-br", "br-int")


def both_devices_on_br_int(ovs, boot):
    port = ports.port(port_id=PORT)
    ids = {"iface-id": PORT, "xen-vm-uuid": port.instance.uuid}
    ids["xen-vm-name"] = "web"
    guests.XenNic(1, port.mac, "10.0.3.10", xl=True).attach(ovs, "br-int", ids)


def not_wired_by_neutron(ovs, boot):
    port = ports.port(port_id=PORT)
    port.plug()
    guests.XenNic(1, port.mac, "10.0.3.10").attach(ovs, port.bridge)


def half_a_link(ovs, boot):
    boot(1, port_id=PORT)
    ovs.vsctl("del-port", "xbi0a1b2c3d-11")


def jumbo_network(ovs, boot):
    boot(1, port_id=PORT, mtu=9000)


def limit_on_a_patch_port(ovs, boot):
    boot(1, port_id=PORT)
    os_vif.initialize(reset=True)  # No plugin watches the port now.
    ovs.vsctl("set", "Interface", UPLINK, "ingress_policing_rate=1000")


def forgotten_long_ago(ovs, boot):
    port = ports.port(port_id=PORT)
    port.plug()
    for row in (("Interface", UPLINK), ("Bridge", port.bridge)):
        ovs.vsctl("set", *row, "external_ids:xenbridge-since=1")
    pathlib.Path("ports.txt").write_text(ports.port(2).id + "\n")


def device_down(ovs, boot):
    boot(1, port_id=PORT)
    commands.run("ip", "link", "set", "vif1.0", "down")


CAUSES = {
    "A guest has no network": device_down,
    "A plug fails": no_integration_bridge,
    "A guest from before the plugin has no network": both_devices_on_br_int,
    "The port stays DOWN": not_wired_by_neutron,
    "A guest lost its network": half_a_link,
    "Large packets are lost": jumbo_network,
    "A bandwidth limit does nothing": limit_on_a_patch_port,
    "Old bridges pile up": forgotten_long_ago,
}


@pytest.mark.parametrize("symptom", EXAMPLES)
def test_the_example(xenbridge, ovs, boot, symptom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xenbridge.configure(
        "[DEFAULT]\ncompute_driver = xenbridge.LibvirtDriver\n",
        ovsdb_connection=ovs.connection,
    )
    CAUSES[symptom](ovs, boot)
    before, *steps = re.split(r"(?m)^\$ xenbridge ", EXAMPLES[symptom])
    assert steps
    assert not before
    for step in steps:
        arguments, _, expected = step.partition("\n")
        done = subprocess.run(
            [*xenbridge.argv, *shlex.split(arguments)],
            capture_output=True,
            text=True,
        )
        printed = done.stdout.strip() or done.stderr.strip()
        assert doctest.OutputChecker().check_output(
            expected.strip(), printed, doctest.ELLIPSIS
        ), f"xenbridge {arguments}\n{printed}"

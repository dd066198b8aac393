# SPDX-License-Identifier: Apache-2.0
"""XAPI that stops answering, says too much, or runs on Linux bridges."""

import os
import threading

import os_vif.exception
import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.support import command, traffic
from tests.support.xapi import dom0, fake, servers


@pytest.fixture
def local(ovs, plugin, tmp_path):
    """The fake on a unix socket, and the options that lead to it."""
    xapi = fake.FakeXapi()
    host = xapi.add_host("here", dom0.Dom0(ovs))
    with servers.unix(xapi, host, tmp_path / "xapi") as options:
        yield xapi, host, options


def test_a_moved_guest_is_put_back_though_xapi_has_fallen_silent(
    ovs, plugin, local, router
):
    xapi, _, options = local
    port = ports.port()
    device = guests.Device("vif1.0", port.mac, "10.0.3.10")
    device.attach(ovs, "br-int", {"iface-id": port.id})
    ovs.bind(port.id, 3)
    over = threading.Event()

    def fall_silent(method, carry_out):
        if "network.create" in xapi.calls:
            over.wait()
        return carry_out()

    xapi.intercept = fall_silent
    plugin(**options, timeout=3)
    try:
        with pytest.raises(os_vif.exception.PlugException, match="in time"):
            port.plug()
        traffic.await_ping(device, router)
    finally:
        over.set()


def test_a_reply_over_the_limit_is_refused(plugin, local):
    xapi, _, options = local
    xapi.intercept = lambda method, carry_out: (
        "x" * 68_000_000 if method.startswith("network.") else carry_out()
    )
    plugin(**options)
    with pytest.raises(
        os_vif.exception.PlugException, match="limit of 48 MiB"
    ):
        ports.port().plug()


class LinuxDom0(dom0.PaperDom0):
    def has_bridge(self, name):
        return os.path.exists(f"/sys/class/net/{name}")

    def plug(self, vif, backend, emulate):
        super().plug(vif, backend, emulate)
        self.device = guests.Device(
            f"vif{backend.suffix}", backend.mac, "10.0.3.10"
        )
        self.device.enslave(backend.bridge)


def test_a_linux_bridge_port_needs_no_open_vswitch(
    network, load_plugin, tmp_path
):
    xapi, machine, port = (
        fake.FakeXapi(),
        LinuxDom0(),
        ports.port(1, "linuxbridge"),
    )
    host = xapi.add_host("here", machine)
    vm = xapi.add_vm(port.instance.name, port.instance.uuid)
    with servers.unix(xapi, host, tmp_path / "xapi") as options:
        load_plugin(**options)
        port.plug()
        xapi.start(vm, host)
        peer = guests.Device("peer", "02:00:00:00:00:01", "10.0.3.1")
        peer.enslave("brq-test")
        assert machine.device.ping(peer.address) == 3

        xenbridge = command.Command(tmp_path / "nova.conf")
        xenbridge.configure(**options)
        assert xenbridge.json("check") == []
        port.unplug()
        assert (len(xapi.vifs), len(xapi.networks)) == (0, 0)

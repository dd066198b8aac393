# SPDX-License-Identifier: Apache-2.0
"""Neutron's agent tags a new uplink before it installs the firewall."""

from concurrent import futures
import contextlib
import functools
import types

import pytest

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import GuestDevice
from os_vif_xenbridge.ovs import agent_wait
from os_vif_xenbridge.testing import commands, loading
from tests.support import traffic


@pytest.fixture(autouse=True)
def slow_agent(ovs, plugin, monkeypatch):
    monkeypatch.setattr(agent_wait, "MAX_ROUND_SECONDS", 100)
    plugin(timeout=200)
    socket = f"punix:{ovs.directory}/br-int.agent"
    ovs.vsctl("set-controller", "br-int", socket)
    ovs.fail_secure()


def uplink_of(port):
    return naming.device_name("xbu", port.id)


def start_on_br_int(ovs, port, nic):
    nic.attach(ovs, "br-int", {"iface-id": port.id})


def lose_the_uplink(ovs, port, nic):
    port.plug()
    nic.attach(ovs, port.bridge)
    ovs.vsctl("del-port", uplink_of(port))


def change_the_mac(ovs, port, nic):
    port.plug()
    nic.attach(ovs, port.bridge)
    port.vif.address = "fa:16:3e:12:34:56"


def has_new_uplink(ovs, port):
    ofports = ovs.vsctl(
        *("--bare", "--columns=ofport", "find", "Interface"),
        f"name={uplink_of(port)}",
        f'external_ids:attached-mac="{port.vif.address}"',
    )
    return ofports.strip().isdigit()


def assert_cut_off_until_filtered(ovs, port, nic, router, plug):
    with futures.ThreadPoolExecutor() as pool:
        plugging = pool.submit(plug)
        commands.wait_until(lambda: has_new_uplink(ovs, port), "an uplink")
        ovs.bind(port.id, 3)
        unfiltered_echoes = nic.ping(router.address)
        ovs.ofctl(
            "add-flow", "br-int", f"in_port={uplink_of(port)},actions=normal"
        )
        plugging.result(timeout=50)

    assert unfiltered_echoes == 0
    ovs.settle()
    traffic.await_ping(nic, router)


@pytest.mark.parametrize(
    "cause", [start_on_br_int, lose_the_uplink, change_the_mac]
)
def test_a_running_guest_is_cut_off_until_the_flows_are_there(
    ovs, port, nic, router, cause
):
    cause(ovs, port, nic)
    assert_cut_off_until_filtered(ovs, port, nic, router, port.plug)


def test_so_is_one_whose_devices_are_put_back(ovs, port, nic, router):
    port.plug()
    host = Host(loading.settings(ovsdb_connection=ovs.connection, timeout=200))
    wiring = host.recorded(port.id)
    ovs.vsctl("del-br", port.bridge, "--", "del-port", uplink_of(port))
    devices = [GuestDevice(device.name, 1500) for device in nic.devices]
    plug = functools.partial(host.plug, wiring, devices=devices)
    with contextlib.closing(host):
        assert_cut_off_until_filtered(ovs, port, nic, router, plug)


def test_a_port_that_gets_no_flows_works_after_the_wait(
    ovs, port, nic, router, monkeypatch
):
    monkeypatch.setattr(agent_wait, "MAX_ROUND_SECONDS", 0.2)
    lose_the_uplink(ovs, port, nic)
    port.plug()
    ovs.bind(port.id, 3)
    assert nic.ping(router.address) == 3


def test_a_plug_that_cannot_read_the_flows_pauses_after_the_tag(
    ovs, port, nic, router, plugin, proxy, monkeypatch
):
    echoes_in_each_pause = []
    clock = types.SimpleNamespace(
        sleep=lambda _: echoes_in_each_pause.append(nic.ping(router.address))
    )
    monkeypatch.setattr(agent_wait, "time", clock)
    lose_the_uplink(ovs, port, nic)
    # Through the proxy, the plugin cannot find the sockets of ovs-vswitchd.
    plugin(ovsdb_connection=proxy.connection, timeout=200)

    with futures.ThreadPoolExecutor() as pool:
        plugging = pool.submit(port.plug)
        commands.wait_until(lambda: has_new_uplink(ovs, port), "an uplink")
        ovs.bind(port.id, 3)
        plugging.result(timeout=50)

    assert echoes_in_each_pause == [0]
    ovs.settle()
    traffic.await_ping(nic, router)

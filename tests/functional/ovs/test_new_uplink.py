# SPDX-License-Identifier: Apache-2.0
"""Neutron's agent tags a new uplink before it installs the firewall."""

from concurrent import futures
import contextlib
import functools
import types

import pytest

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.linux import sysfs
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import GuestDevice
from os_vif_xenbridge.ovs import agent_wait, backend
from os_vif_xenbridge.testing import commands, guests, loading, ports
from tests.support import traffic


@pytest.fixture(autouse=True)
def slow_agent(ovs, patient):
    socket = f"punix:{ovs.directory}/br-int.agent"
    ovs.vsctl("set-controller", "br-int", socket)
    ovs.fail_secure()


def uplink_of(port):
    return naming.device_name("xbu", port.id)


def add_flow(ovs, flow):
    ovs.ofctl("add-flow", "br-int", flow)


def open_firewall(name):
    """Return the agent's flow for a port without port security."""
    return f"in_port={name},actions=load:1->reg5[],normal"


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
        add_flow(ovs, open_firewall(uplink_of(port)))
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
    wiring = host.recorded(port.id, expects_ovs=True)
    ovs.vsctl("del-br", port.bridge, "--", "del-port", uplink_of(port))
    devices = [GuestDevice(device.name, 1500) for device in nic.devices]
    plug = functools.partial(host.plug, wiring, devices=devices)
    with contextlib.closing(host):
        assert_cut_off_until_filtered(ovs, port, nic, router, plug)


def test_a_port_that_gets_no_flows_works_after_the_wait(
    ovs, port, nic, router, monkeypatch
):
    monkeypatch.setattr(backend, "MAX_CUT_OFF_SECONDS", 0.2)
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


@pytest.fixture
def hybrid(ovs, router):
    """A hybrid port that has lost its uplink, and its running guest."""
    port = ports.port(7, "hybrid")
    port.plug()
    nic = guests.start(ovs, port, 7, "10.0.3.7")
    ovs.vsctl("del-port", *ovs.carriers(port.id))
    yield port, nic
    nic.destroy()
    port.unplug()


def test_a_hybrid_guest_is_cut_off_until_forged_frames_are_dropped(
    ovs, hybrid, router
):
    port, nic = hybrid
    qvo = naming.device_name("qvo", port.id)
    with futures.ThreadPoolExecutor() as pool:
        plugging = pool.submit(port.plug)
        ovs.vsctl("wait-until", "Interface", qvo, "ofport>0")
        ovs.bind(port.id, 3)
        # Some of the agent's extensions add such a flow before the firewall.
        add_flow(ovs, f"priority=1,in_port={qvo},actions=normal")
        unfiltered_echoes = nic.ping(router.address)
        add_flow(
            ovs, f"priority=3,in_port={qvo},dl_src={port.mac},actions=normal"
        )
        add_flow(ovs, f"priority=2,in_port={qvo},actions=drop")
        plugging.result(timeout=50)

    assert unfiltered_echoes == 0
    traffic.await_ping(nic, router)


def test_a_failed_plug_does_not_leave_a_hybrid_guest_cut_off(
    hybrid, monkeypatch
):
    def fail(*arguments):
        raise KeyboardInterrupt

    port, _ = hybrid
    monkeypatch.setattr(agent_wait.AgentWait, "until", fail)
    with pytest.raises(KeyboardInterrupt):
        port.plug()

    inner_end = naming.device_name("xbi", port.id)
    commands.wait_until(lambda: sysfs.link(inner_end).up, "the undo")


def add_agents_pair(ovs, bridge, near, far):
    """Join a trunk's bridge to br-int, and tag the far end."""
    for parent, name, peer in ((bridge, near, far), ("br-int", far, near)):
        ovs.vsctl(
            *("add-port", parent, name, "--", "set", "Interface", name),
            *("type=patch", f"options:peer={peer}"),
        )
    ovs.tag(far, 3)


def test_a_trunks_guest_is_cut_off_until_each_subport_is_filtered(ovs, router):
    port = ports.port(7, bridge="tbr-0a1b2c3d-4")
    port.plug()
    nic = guests.start(ovs, port, 7, "10.0.3.7")
    ovs.vsctl("del-br", "tbr-0a1b2c3d-4")

    with futures.ThreadPoolExecutor() as pool:
        plugging = pool.submit(port.plug)
        commands.wait_until(lambda: has_new_uplink(ovs, port), "an uplink")
        add_agents_pair(ovs, "tbr-0a1b2c3d-4", "tpt-1", "tpi-1")
        add_flow(ovs, open_firewall("tpi-1"))
        early_echoes = nic.ping(router.address)
        add_agents_pair(ovs, "tbr-0a1b2c3d-4", "spt-2", "spi-2")
        ovs.vsctl("set", "Port", "spt-2", "tag=100")
        ovs.vsctl(
            "set", "Interface", uplink_of(port), "external_ids:subport_ids=2"
        )
        early_echoes += nic.ping(router.address)
        add_flow(ovs, open_firewall("spi-2"))
        plugging.result(timeout=50)

    assert early_echoes == 0
    ovs.settle()
    traffic.await_ping(nic, router)

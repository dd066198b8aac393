# SPDX-License-Identifier: Apache-2.0
"""A guest's MAC address is announced when its Xen device comes up."""

import os
import select

import pytest

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.testing import commands, guests, openvswitch, ports
from tests.functional.linux import rig
from tests.support import agent, traffic


@pytest.fixture
def ovs(network):
    """As nova-compute sees it: OVSDB on a port, and root's sockets."""
    with openvswitch.OpenVSwitch(["--remote=ptcp:6640:127.0.0.1"]) as switch:
        switch.add_integration_bridge()
        os.symlink(switch.directory, "/run/openvswitch")
        yield switch


@pytest.fixture
def make_tenant(ovs):
    def make(kind, number=1):
        port = ports.port(number, kind)
        return rig.Tenant(ovs, number, kind, port)

    return make


def come_up(ovs, port, name):
    """As Xen's scripts do: first the bridge, and then up."""
    device = guests.Device(name, port.mac)
    commands.run("ip", "link", "set", name, "down")
    if port.vif.obj_name() == "VIFBridge":
        device.enslave(port.bridge)
    else:
        device.attach(ovs, port.bridge)
    commands.run("ip", "link", "set", name, "up")


@pytest.mark.parametrize(
    ("user", "threads"), [("", "native"), ("nobody", "eventlet")]
)
def test_a_xen_device_is_announced(
    ovs, make_tenant, sudo_for_nobody, start_worker, user, threads
):
    nova = start_worker(threads, user, ovsdb_connection="tcp:127.0.0.1:6640")
    for number, kind in enumerate(rig.KINDS, 1):
        tenant = make_tenant(kind, number)
        nova.call("plug", [number], kind=kind)
        with traffic.rarps_at(tenant.wire_up()) as raw:
            come_up(ovs, tenant.port, f"vif{number}.0-emu")
            # Green threads stand still while the worker waits for its input.
            give_up = Deadline.after(30)
            while not (
                select.select([raw], [], [], 0)[0] or give_up.expired()
            ):
                nova.call("plug", [number], kind=kind)
            assert traffic.announced(raw) == tenant.port.mac
    commands.wait_until(
        lambda: not any(name.startswith("xba") for name in rig.links()),
        "the helper's taps to go",
    )


def test_a_kvm_device_is_not_announced(ovs, make_tenant, plugin):
    """Its guest still runs on the source while that device is up."""
    kvm, xen = make_tenant("ovs", 1), make_tenant("ovs", 2)
    kvm.port.plug()
    xen.port.plug()
    peer = kvm.wire_up()
    ovs.bind(xen.port.id, kvm.number)
    with traffic.rarps_at(peer) as raw:
        come_up(ovs, kvm.port, naming.guest_device_name(kvm.port.id))
        come_up(ovs, xen.port, "vif1.0")
        assert traffic.announced(raw) == xen.port.mac


def test_an_unprivileged_caller_opens_each_gate_and_then_announces(
    ovs, sudo_for_nobody, start_worker
):
    """The helper reads the flows and iptables for it."""
    agent.take_over(ovs)
    agent.add_chains()
    nova = start_worker(
        "native", "nobody", ovsdb_connection="tcp:127.0.0.1:6640"
    )
    router = guests.neighbour(ovs, 3, "10.0.3.1")
    for number, kind in enumerate(("ovs", "hybrid"), 1):
        port = ports.port(number, kind)
        nova.call("plug", [number], kind=kind)
        (uplink,) = ovs.carriers(port.id)
        with traffic.rarps_at(router) as raw:
            come_up(ovs, port, f"vif{number}.0")
            ovs.tag(uplink, 3)
            if kind == "hybrid":
                agent.add_rule(port.vif.vif_name)
            assert select.select([raw], [], [], 1)[0] == []
            agent.add_anti_spoofing(ovs, uplink, port.mac)
            if kind == "ovs":
                agent.finish(ovs, uplink)
            assert traffic.announced(raw) == port.mac

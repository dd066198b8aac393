# SPDX-License-Identifier: Apache-2.0
"""ovn-controller binds the uplink, whatever Xen's devices do behind it."""

from os_vif_xenbridge.testing import commands, guests
from tests.support import traffic


def test_the_port_is_bound_before_the_guest_exists(
    ovn, ovs, peer, link_type, quiet
):
    port = ovn.add_port("net", 1)
    ovn.sync()
    assert not ovn.is_up(port)

    port.plug()
    ovn.await_up(port)

    assert ovs.ports(port.bridge) == [f"xbi{port.id[:11]}"]
    traffic.await_ping_on_each_device(ovn.start_guest(port), peer)


def test_the_port_stays_up_as_devices_come_and_go(ovn, ovs, peer):
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)

    nic.load_pv_drivers()
    traffic.await_ping(nic, peer)
    nic.destroy(ovs)
    ovn.sync()

    assert ovn.is_up(port)
    traffic.await_ping_on_each_device(ovn.start_guest(port, domid=2), peer)


def test_plugging_again_loses_no_ping(ovn, ovs, plugin, peer, link_type):
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)
    before = ovs.reconfigurations()

    with traffic.PingStream(nic.tap, peer) as stream:
        plugin(link_type=link_type)
        port.plug()
        ovn.sync()

    assert stream.lost == 0
    assert ovs.reconfigurations() == before


def test_a_restarted_controller_keeps_the_uplink(ovn, ovs, peer):
    # It deletes the patch ports that it takes for stale ones of its own.
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)

    ovn.controller.kill()
    ovn.controller.start()
    ovn.await_up(port)

    traffic.await_ping_on_each_device(nic, peer)


def test_unplug_releases_the_port(ovn, ovs, link_type):
    port = ovn.add_port("net", 1)
    ovn.boot(port)

    port.unplug()

    commands.wait_until(lambda: not ovn.is_up(port), "the port to go down")
    assert (ovs.bridges(), ovs.ports("br-int")) == (["br-int"], [])


def test_a_plug_cures_a_guest_that_was_started_without_it(ovn, ovs, peer):
    port = ovn.add_port("net", 1)
    nic = guests.XenNic(1, port.mac, port.address)
    nic.attach(ovs, "br-int", {"iface-id": port.id})
    ovn.await_up(port)
    assert not all(
        traffic.arrivals(device, peer, probe=traffic.udp(port, peer))
        for device in nic.devices
    )

    port.plug()

    traffic.await_ping_on_each_device(nic, peer)
    ovn.await_up(port)
    for device in nic.devices:
        assert traffic.breaches(device, port, peer) == {}

# SPDX-License-Identifier: Apache-2.0
"""Frames through each wiring that has kernel devices."""

import json
import select
import socket
import struct

import pytest

from os_vif_xenbridge.testing import commands, frames, guests
from tests.functional.linux import rig

pytestmark = pytest.mark.usefixtures("quiet")
each_kind = pytest.mark.parametrize("kind", rig.KINDS)
each_linux_kind = pytest.mark.parametrize("kind", ["linuxbridge", "hybrid"])


@each_kind
def test_guest_is_served_on_both_devices_and_across_a_reboot(tenant, kind):
    it = tenant(kind)
    it.port.plug()
    it.wire_up()
    uplink = rig.wiring_of(it.port).uplink
    index = rig.ifindex(uplink)

    nic = it.boot()
    assert nic.ping(rig.PEER) == 3
    nic.load_pv_drivers()
    assert nic.ping(rig.PEER) == 3

    nic.destroy(it.ovs)
    it.port.plug()
    nic = it.boot(domid=900 + it.number)
    # A cached flow may still send the reply to the old device.
    it.ovs.settle()
    assert nic.ping(rig.PEER) == 3
    assert rig.ifindex(uplink) == index


@each_kind
def test_mtu_follows_the_network(tenant, kind):
    it = tenant(kind)
    it.port.plug()
    index = rig.ifindex(rig.name("xbi", it.port))

    for mtu in (1450, 1000, 9000):
        it.port.vif.network.mtu = mtu
        it.port.plug()
        own = rig.own_links(it.port)
        assert {link["mtu"] for link in own.values()} == {mtu}

    # Rising past 1280 makes the kernel turn IPv6 on again.
    assert [a for link in own.values() for a in link["addr_info"]] == []
    assert own[rig.name("xbi", it.port)]["ifindex"] == index
    it.wire_up(mtu=9000)
    assert it.boot(mtu=9000).ping(rig.PEER, size=9000 - 28) == 3


@each_linux_kind
def test_xens_script_can_read_the_bridges_mtu(tenant, kind):
    """vif-bridge takes the fifth word of every line that says "mtu"."""
    it = tenant(kind, mtu=9000)
    it.port.instance.name = "mtu-test"
    it.port.plug()
    shown = commands.run("ip", "link", "show", "dev", it.port.bridge)
    lines = [line for line in shown.splitlines() if "mtu" in line]
    assert [line.split()[4] for line in lines] == ["9000"]


def test_bridge_keeps_its_mtu_when_a_smaller_device_joins(tenant):
    it = tenant("linuxbridge", mtu=9000)
    it.port.plug()
    it.boot(mtu=1500)
    assert rig.links()[it.port.bridge]["mtu"] == 9000


@each_linux_kind
def test_guest_is_reached_after_its_address_came_from_the_network(
    tenant, kind
):
    """As in a live migration: Launchpad bug 1715317."""
    it = tenant(kind)
    it.port.plug()
    nic = it.boot()
    # Sent from inside the last of our bridges' outer ports.
    outer = rig.name("qvo" if kind == "hybrid" else "tap", it.port)
    with frames.Wire(outer) as network, nic.vif.wire() as guest:
        network.send(source=it.port.mac)
        token = network.send(destination=it.port.mac)
        assert guest.hear(token) == 0


@pytest.fixture
def host_service():
    """A UDP socket on an address of the host's, and that address."""
    rig.ip("addr add 10.0.0.77/32 dev lo")
    rig.ip("route add 10.0.0.0/24 dev lo")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as service:
        service.bind(("0.0.0.0", 7777))
        yield service
    rig.ip("route del 10.0.0.0/24 dev lo")
    rig.ip("addr del 10.0.0.77/32 dev lo")


def _datagram_reaches(service, device, mac):
    device.guest.run(
        *("ip", "neigh", "replace", "10.0.0.77", "lladdr", mac, "dev", "eth0")
    )
    with device.guest.entered():
        sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    with sender:
        sender.sendto(b"hello", ("10.0.0.77", 7777))
    return bool(select.select([service], [], [], 0.2)[0] and service.recv(9))


def _arp_is_answered(device):
    device.ping("10.0.0.77", count=1)
    return "lladdr" in device.guest.run("ip", "neigh", "show", "10.0.0.77")


def _advertise_a_router(device):
    advert = struct.pack("!BBHBBHII", 134, 0, 0, 64, 0, 1800, 0, 0)
    advert += struct.pack("!BBBBIII", 3, 4, 64, 0xC0, 3600, 3600, 0)
    advert += socket.inet_pton(socket.AF_INET6, "2001:db8::")
    with device.guest.entered():
        rig.sysctl("ipv6/conf/eth0/disable_ipv6").write_text("0")
        rig.ip("addr replace fe80::1/64 dev eth0 nodad")
        index = socket.if_nametoindex("eth0")
        router = socket.socket(
            socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6
        )
    with router:
        router.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        router.sendto(advert, ("ff02::1", 0, 0, index))


def _addresses(links):
    return [a["local"] for link in links for a in link["addr_info"]]


@each_linux_kind
def test_host_neither_hears_nor_answers_a_guest(tenant, kind, host_service):
    it = tenant(kind)
    it.port.plug()
    guest = it.boot().tap
    ours = rig.own_links(it.port)

    _advertise_a_router(guest)
    assert not _arp_is_answered(guest)
    for link in ours.values():
        assert not _datagram_reaches(host_service, guest, link["address"])

    shared = [rig.links()[it.port.vif.bridge_name]]
    assert _addresses([*rig.own_links(it.port).values(), *shared]) == []
    assert rig.ip("-6 route show default") == ""


def test_a_plain_bridge_fails_each_of_those_probes(shared_ovs, host_service):
    rig.ip("link add plain up type bridge mcast_snooping 0")
    guest = guests.Device("vif800.0", "fa:16:3e:00:08:00", rig.GUEST)
    guest.enslave("plain")
    try:
        assert _arp_is_answered(guest)
        mac = rig.links()["plain"]["address"]
        assert _datagram_reaches(host_service, guest, mac)
        _advertise_a_router(guest)
        commands.wait_until(
            lambda: "2001:db8" in str(_addresses([rig.links()["plain"]])),
            "the advertised prefix",
        )
    finally:
        rig.ip("link del plain")


@pytest.mark.parametrize("multiqueue", [False, True])
def test_create_tap_makes_a_tap_that_carries_frames(tenant, multiqueue):
    it = tenant("ovs", create_tap=True, multiqueue=multiqueue)
    name = it.port.vif.vif_name
    it.port.plug()
    peer = it.wire_up()
    assert name in it.ovs.ports(it.port.bridge)
    assert it.ovs.carriers(it.port.id) == [rig.name("xbu", it.port)]

    with rig.opened_tap(name, multiqueue) as send, peer.wire() as wire:
        it.port.vif.network.mtu = 1400
        it.port.plug()
        assert wire.hear(send()) == 0
        assert rig.links()[name]["mtu"] == 1400

    it.port.unplug()
    assert rig.own_links(it.port) == {}


def test_create_port_puts_the_guests_device_on_the_interim_bridge(tenant):
    it = tenant("ovs", create_port=True)
    it.port.plug()
    it.wire_up()
    name = it.port.vif.vif_name
    assert name in it.ovs.ports(it.port.bridge)

    device = guests.Device(name, it.port.mac, rig.GUEST)
    commands.wait_until(lambda: device.ping(rig.PEER) == 3, "the guest")

    it.port.unplug()
    assert list(rig.own_links(it.port)) == [name]


def test_ovs_can_shape_a_veth_uplink(tenant):
    """Neutron's ingress limit is this kind of QoS row."""
    it = tenant("ovs")
    it.port.plug()
    uplink = rig.name("xbu", it.port)
    it.ovs.vsctl(
        *("set", "Port", uplink, "qos=@q", "--", "--id=@q", "create", "QoS"),
        *("type=linux-htb", "other_config:max-rate=5000000"),
    )
    it.port.plug()
    (qdisc,) = json.loads(
        commands.run("tc", "-j", "qdisc", "show", "dev", uplink)
    )
    assert qdisc["kind"] == "htb"

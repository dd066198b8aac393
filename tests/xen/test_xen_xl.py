# SPDX-License-Identifier: Apache-2.0
"""Guests plugged first, and started from what `xenbridge plug` prints.

A boot takes minutes, so the tests share two guests. Each test leaves its
guest in working order.
"""

import contextlib
import json
import re

import pytest

from tests.xen import domains, hosts

RED = hosts.Nic(hosts.RED)
BLUE = hosts.Nic(hosts.BLUE, hosts.JUMBO)
GREEN = hosts.Nic(hosts.GREEN, hosts.JUMBO)
NICS = (RED, BLUE, GREEN)
XENS_MAC = "fe:ff:ff:ff:ff:ff"

with_pv_drivers = pytest.mark.parametrize("guest", ["pv"], indirect=True)
with_and_without = pytest.mark.parametrize(
    "guest", ["pv", "emulated"], indirect=True
)


@pytest.fixture(scope="module")
def specs(dom0):
    with dom0.unplugging(*NICS):
        # Xen's own scripts serve the others, but not a jumbo network on OVS.
        printed = [dom0.plug(nic, hotplug=nic is BLUE) for nic in NICS]
        yield list(map(domains.vif_spec, printed))


@pytest.fixture(scope="module")
def guest(request, dom0, specs):
    name = request.param
    with domains.under_xl(dom0, name, specs, pv_drivers=name == "pv") as made:
        made.await_boot(NICS)
        yield made


@contextlib.contextmanager
def _hot_plugged(dom0, guest, nic):
    """Yield the new NIC's device in dom0."""
    with dom0.unplugging(nic):
        index = guest.attach(nic, domains.vif_spec(dom0.plug(nic)))
        try:
            yield guest.devices(index)[0]
        finally:
            guest.detach(nic)


def _what_neutron_sees(dom0):
    seen = {"ifindex": dom0.links()[GREEN.device("tap")]["ifindex"]}
    for nic in (RED, BLUE):
        (uplink,) = dom0.carriers(nic)
        seen[uplink] = dom0.vsctl(
            *("get", "Port", uplink, "_uuid", "tag"),
            *("--", "get", "Interface", uplink, "_uuid", "ofport"),
        )
    return seen


def _dom0_hears_pings_sent_to_its_devices(dom0, guest, nic):
    macs = {"ff:ff:ff:ff:ff:ff", XENS_MAC} | {
        link["address"]
        for name, link in dom0.links().items()
        if name.endswith(nic.device(""))
    }
    before = dom0.pings_heard()
    guest.ping_without_arp(nic, hosts.ADDRESS, sorted(macs))
    return dom0.pings_heard() > before


def _assert_dom0_is_out_of_reach(dom0, guest, nic):
    assert guest.arp_is_answered(nic, nic.network.neighbour)
    assert not guest.arp_is_answered(nic, hosts.ADDRESS)
    assert guest.ipv6_neighbours(nic) == {nic.network.neighbour_link_local}
    assert not _dom0_hears_pings_sent_to_its_devices(dom0, guest, nic)


def _datapath_hops(dom0, guest, nic):
    """Map each port where a NIC's pings enter the kernel to their actions."""
    with guest.pinging(nic):
        flows = dom0.datapath_flows()
    words = (nic.mac, nic.network.neighbour_mac, "eth_type(0x0800)")
    hops = {}
    for flow in flows:
        if all(word in flow for word in words):
            print(flow)
            in_port = re.search(r"in_port\((.*?)\)", flow)[1]
            hops[in_port] = set(flow.rpartition("actions:")[2].split(","))
    return hops


@with_and_without
def test_every_nic_reaches_its_network(dom0, guest):
    has_pv_drivers = guest.name == "pv"
    links = dom0.links()
    for index, nic in enumerate(NICS):
        driver = "xen_netfront" if has_pv_drivers else "e1000"
        assert guest.driver(nic) == driver
        pv, emulated = guest.devices(index)
        assert pv in links
        assert (emulated in links) != has_pv_drivers
        assert guest.ping(nic) == 3


@with_and_without
def test_no_nic_reaches_another_network(guest):
    reached = {
        (nic.network.name, network.name)
        for nic in NICS
        for network in hosts.NETWORKS
        if guest.arp_is_answered(nic, network.neighbour)
    }
    assert reached == {("red", "red"), ("blue", "blue"), ("green", "green")}


@with_and_without
def test_jumbo_frames_pass_from_the_first_boot(guest):
    assert guest.ping(BLUE, packet=hosts.JUMBO) == 3
    assert guest.ping(GREEN, packet=hosts.JUMBO) == 3


@with_and_without
def test_check_is_quiet_and_list_knows_the_devices(dom0, guest):
    assert dom0.check() == []
    rows = json.loads(dom0.xenbridge("list", "-f", "json"))
    live = 1 if guest.name == "pv" else 2
    assert {row["port"]: sorted(row["devices"]) for row in rows} == {
        nic.id: list(guest.devices(index)[:live])
        for index, nic in enumerate(NICS)
    }


@with_and_without
def test_dom0_is_out_of_reach(dom0, guest):
    for nic in NICS:
        _assert_dom0_is_out_of_reach(dom0, guest, nic)


@with_pv_drivers
def test_a_raised_local_port_leaks_only_off_the_dead_vlan(dom0, guest):
    dom0.ip(f"link set {RED.bridge} up")
    try:
        _assert_dom0_is_out_of_reach(dom0, guest, RED)

        dom0.vsctl("clear", "Port", RED.bridge, "tag", "trunks", "vlan_mode")
        dom0.drop_cached_flows()
        assert guest.arp_is_answered(RED, hosts.ADDRESS)
        assert len(guest.ipv6_neighbours(RED)) == 2
        assert _dom0_hears_pings_sent_to_its_devices(dom0, guest, RED)
    finally:
        dom0.xenbridge("repair")
    dom0.drop_cached_flows()
    _assert_dom0_is_out_of_reach(dom0, guest, RED)


@with_pv_drivers
def test_a_replug_under_traffic_loses_nothing(dom0, guest):
    before = _what_neutron_sees(dom0)
    with guest.pinging(RED) as red, guest.pinging(GREEN) as green:
        dom0.plug(RED, bind=False)
        dom0.plug(GREEN)
    for echoes in (red, green):
        assert sorted(echoes) == list(range(len(echoes)))
    assert _what_neutron_sees(dom0) == before


@with_pv_drivers
def test_neutron_sees_nothing_of_a_reboot(dom0, guest):
    domid, before = guest.domid, _what_neutron_sees(dom0)
    guest.reboot(NICS)
    assert guest.domid != domid
    assert _what_neutron_sees(dom0) == before
    assert [guest.ping(nic, packet=nic.mtu) for nic in NICS] == [3, 3, 3]


@with_pv_drivers
def test_repair_gives_the_mtu_that_xens_script_ignores(dom0, guest):
    nic = hosts.Nic(hosts.RED, hosts.JUMBO)
    with _hot_plugged(dom0, guest, nic) as device:
        assert dom0.links()[device]["mtu"] == 1500
        assert guest.ping(nic) == 3
        assert guest.ping(nic, packet=hosts.JUMBO) == 0
        (finding,) = dom0.check()
        assert device in finding["subject"]
        assert "9000" in finding["wanted"]

        dom0.xenbridge("repair")
        assert dom0.links()[device]["mtu"] == hosts.JUMBO
        assert guest.ping(nic, packet=hosts.JUMBO) == 3


@with_pv_drivers
@pytest.mark.parametrize("wiring", ["veth", "hybrid"])
def test_other_wirings_can_be_attached_and_detached(dom0, guest, wiring):
    nic = hosts.Nic(hosts.BLUE, wiring=wiring)
    with _hot_plugged(dom0, guest, nic):
        uplink = nic.device("qvo" if wiring == "hybrid" else "xbu")
        assert guest.ping(nic) == 3
        assert _datapath_hops(dom0, guest, nic)[uplink] == {"blue"}
        _assert_dom0_is_out_of_reach(dom0, guest, nic)
    assert guest.ping(BLUE) == 3


@with_pv_drivers
def test_the_patch_link_adds_no_hop_to_the_kernel_datapath(dom0, guest):
    direct = hosts.Nic(hosts.RED)
    spec = f"mac={direct.mac},bridge=br-int.{hosts.RED.vlan}"
    index = guest.attach(direct, f"{spec},script=vif-openvswitch")
    try:
        for nic, (device, _) in (
            (direct, guest.devices(index)),
            (RED, guest.devices(0)),
        ):
            hops = _datapath_hops(dom0, guest, nic)
            assert hops == {device: {"red"}, "red": {device}}
    finally:
        guest.detach(direct)


@pytest.mark.parametrize("guest", ["emulated"], indirect=True)
def test_the_idle_pv_device_is_one_more_output_of_the_same_hop(dom0, guest):
    pv, emulated = guest.devices(0)
    assert _datapath_hops(dom0, guest, RED) == {
        emulated: {"red", pv},
        "red": {emulated, pv},
    }

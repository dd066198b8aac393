# SPDX-License-Identifier: Apache-2.0
"""Plugging again: nothing when all is well, and else only what differs."""

from concurrent import futures

import pytest

from os_vif_xenbridge.testing import commands, guests, ports
from tests.support import processes, uplinks

pytestmark = pytest.mark.usefixtures("quiet")


def test_another_process_writes_nothing_and_keeps_neutrons_settings(
    ovs, port, running, unchanged
):
    """Bug 2023300."""
    (uplink,) = ovs.carriers(port.id)
    ovs.vsctl(
        *("--id=@q", "create", "QoS", "type=linux-htb"),
        *("--", "set", "Port", uplink, "qos=@q", "other_config:tag=3"),
        *("--", "set", "Interface", uplink, "external_ids:neutron=says"),
    )
    running.load_pv_drivers()
    uplinks.await_veth(ovs, port)
    log = ovs.directory / "conf.db"
    written = log.read_text().count('"_comment":"os-vif-xenbridge"')
    with unchanged(), processes.Worker.for_ovs(ovs) as other:
        other.call("plug", [1])
    assert (
        log.read_text().count('"_comment":"os-vif-xenbridge"') == written == 2
    )


def test_no_ping_is_lost(port, running, router, unchanged):
    """Bug 1670628."""
    with unchanged(), futures.ThreadPoolExecutor(1) as pool:
        answered = pool.submit(running.ping, router.address, 50)
        replugs = 0
        while replugs < 20 or not answered.done():
            port.plug()
            replugs += 1
        assert answered.result() == 50


DAMAGE_BEHIND_THE_UPLINK = [
    "del-port xbi{0}",
    "set Interface xbr{0} mtu_request=1000",
    "set Interface xbi{0} options:peer=nobody",
    "set Interface xbu{0} options:peer=nobody",
    "set Port xbi{0} tag=9",
    "set Port tap1.0 tag=9",
    "clear Port xbr{0} tag vlan_mode trunks",
    "clear Interface xbu{0} external_ids",
    "clear Bridge xbr{0} external_ids flood_vlans",
    "set-fail-mode xbr{0} secure",
    "set Bridge xbr{0} datapath_type=system",
]


def settings(ovs):
    """The configuration, whatever its rows' UUIDs and ofports."""
    ignored = ("_uuid", "ports", "interfaces", "ofport", "datapath_version")
    rows = ovs.configuration().values()
    for row in rows:
        row["external_ids"].pop("xenbridge-since", None)
    return sorted(
        str({k: v for k, v in row.items() if k not in ignored}) for row in rows
    )


def test_damage_is_mended_and_the_uplink_kept(ovs, port, running, router):
    healthy = settings(ovs)
    uplink = ovs.row("Port", *ovs.carriers(port.id))
    for damage in DAMAGE_BEHIND_THE_UPLINK:
        ovs.vsctl(*damage.format(port.id[:11]).split())
        assert settings(ovs) != healthy, damage
        port.plug()
        assert settings(ovs) == healthy, damage
        assert ovs.row("Port", uplink["name"]) == uplink
        ovs.settle()
        assert running.ping(router.address, count=1) == 1, damage


def test_an_uplink_that_ovs_cleanup_took_returns_unbound(
    ovs, port, running, router
):
    ovs.vsctl("del-port", *ovs.carriers(port.id))
    port.plug()
    ovs.settle()
    assert running.ping(router.address) == 0
    ovs.bind(port.id, 3)
    assert running.ping(router.address) == 3


def test_a_deleted_interim_bridge_returns(ovs, port, running, router):
    ovs.vsctl("del-br", port.bridge)
    port.plug()
    running.attach(ovs, port.bridge)
    assert running.ping(router.address) == 3


def test_a_domain_that_vanished_is_no_error(ovs, port, running, router):
    """Nova bug 1693147."""
    other = ports.port(2)
    other.plug()
    nic = guests.XenNic(2, other.mac, "10.0.3.20")
    nic.attach(ovs, other.bridge)
    nic.destroy()
    other.plug()
    assert running.ping(router.address) == 3


def mtu_of(device):
    return int(commands.run("cat", f"/sys/class/net/{device}/mtu"))


def test_the_mtu_follows_the_network(ovs, plugin, running):
    """Bugs 1649845 and 1591113."""
    plugin(network_device_mtu=1400)
    for mtu, wanted in ((9000, 9000), (None, 1400), (1450, 1450), (0, 1400)):
        port = ports.port(mtu=mtu)
        port.plug()
        devices = (port.bridge, "vif1.0", "tap1.0")
        assert [mtu_of(device) for device in devices] == [wanted] * 3


def test_a_jumbo_frame_passes(ovs, plugin):
    port = ports.port(mtu=9000)
    port.plug()
    router = guests.neighbour(ovs, 3, "10.0.3.1", mtu=9000)
    nic = guests.XenNic(1, port.mac, "10.0.3.10", mtu=9000)
    nic.attach(ovs, port.bridge)
    ovs.bind(port.id, 3)
    assert nic.ping(router.address, size=8972) == 3

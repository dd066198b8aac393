# SPDX-License-Identifier: Apache-2.0
"""Damage from outside, foreign devices, and plugs cut short."""

import dataclasses
import itertools

from os_vif import exception
import pyroute2
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import plan, sysfs
from os_vif_xenbridge.linux.privsep import links, privileged
from os_vif_xenbridge.model import marks, wiring
from os_vif_xenbridge.testing import commands, ports
from tests.functional.linux import rig

DAMAGE = {
    "link del {xbr}": "should be a Linux bridge, but is missing",
    "link del {qbr}": "should be a Linux bridge, but is missing",
    "link del {tap}": "should be a veth, but is missing",
    "link del {qvb}": "should be a veth, but is missing",
    "link set {xbr} down": "should be up, but is down",
    "link set {tap} down": "should be up, but is down",
    "link set {xbi} nomaster": "but has no bridge",
    "link set {qvo} master {qbr}": "should have no bridge",
    "link set {tap} mtu 1000": "have MTU 1500, but has MTU 1000",
    "link set {xbr} arp on": "have ARP off, but has ARP on",
    "link set {qbr} type bridge ageing_time 30000": "ageing time 30000",
    "link set {xbr} type bridge mcast_snooping 1": "snooping on",
    "addr add 192.0.2.1/24 dev {xbr}": "has IPv4 address 192.0.2.1",
    "link set {xbr} alias mine": "has mark 'mine'",
    "link set {xbi} address 02:00:00:00:00:01": "MAC address 02:00",
    "link set {tap} down name renamed": "of an earlier wiring",
}


def state(port):
    """What a plug decides of each device, whatever its ifindex."""
    fields = ("mtu", "master", "link", "address", "ifalias", "addr_info")
    return {
        name: [link.get(f) for f in fields]
        + [sorted({"UP", "NOARP"} & set(link["flags"]))]
        for name, link in rig.own_links(port).items()
    }


@pytest.fixture
def back_end(shared_ovs):
    """The back end of the loaded plugin, which has a helper running."""
    return rig.loaded_backend()


@pytest.mark.parametrize("command", DAMAGE)
def test_compare_names_damage_and_a_plug_mends_it(tenant, command):
    port = tenant("hybrid").port
    port.plug()
    healthy = state(port)
    assert rig.differences(port) == []
    prefixes = ("xbr", "xbi", "tap", "qbr", "qvb", "qvo")

    rig.ip(command.format(**{p: rig.name(p, port) for p in prefixes}))
    assert DAMAGE[command] in "\n".join(rig.differences(port))

    port.plug()
    assert rig.differences(port) == []
    assert state(port) == healthy
    assert "renamed" not in rig.links()


@pytest.mark.parametrize(
    "setting", ["ipv6/conf/{}/disable_ipv6", "ipv4/conf/{}/rp_filter"]
)
def test_a_plug_restores_a_sysctl(tenant, setting):
    port = tenant("linuxbridge").port
    port.plug()
    path = rig.sysctl(setting.format(port.bridge))
    path.write_text("0")
    assert len(rig.differences(port)) == 1
    port.plug()
    assert path.read_text() == "1\n"


def test_a_port_that_the_agent_disabled_comes_back_as_a_new_device(tenant):
    """Otherwise the agent would never know to disable it again."""
    port = tenant("linuxbridge").port
    port.plug()
    tap = port.vif.vif_name
    index = rig.ifindex(tap)
    rig.ip(f"link set {tap} down")
    port.plug()
    assert rig.ifindex(tap) != index
    assert "UP" in rig.links()[tap]["flags"]


def test_replug_follows_a_new_bridge_and_a_new_vif_name(tenant):
    port = tenant("linuxbridge").port
    port.plug()
    old = port.vif.vif_name
    port.vif.bridge_name, port.vif.vif_name = "brq-other", "tap-other"
    port.plug()
    assert rig.links()["tap-other"]["master"] == "brq-other"
    assert old not in rig.links()


@pytest.mark.parametrize(
    ("kind", "prefix"),
    [
        *(("hybrid", p) for p in ("xbr", "xbi", "tap", "qbr", "qvb", "qvo")),
        ("ovs", "xbu"),
    ],
)
def test_a_strangers_device_is_refused_and_left_alone(tenant, kind, prefix):
    port = tenant(kind).port
    name = rig.name(prefix, port)
    rig.ip(f"link add {name} type bridge")
    before = rig.own_links(port)

    with pytest.raises(exception.PlugException, match=f"{name}.*not ours"):
        port.plug()
    port.unplug()
    assert rig.own_links(port) == before


def test_ports_whose_ids_begin_alike_never_touch_each_other(tenant):
    first = tenant("linuxbridge").port
    first.plug()
    before = state(first)
    twin = ports.port(99, "linuxbridge", port_id=first.id[:-4] + "0000")

    with pytest.raises(exception.PlugException, match=f"port {first.id}"):
        twin.plug()
    twin.unplug()
    assert state(first) == before


def test_another_ports_bridge_is_not_taken_for_a_network(tenant):
    victim = tenant("linuxbridge").port
    victim.plug()
    port = tenant("linuxbridge", bridge=victim.bridge).port
    with pytest.raises(exception.PlugException, match=f"port {victim.id}"):
        port.plug()
    assert rig.own_links(port) == {}


def test_a_shared_bridge_keeps_its_settings(tenant):
    port = tenant("linuxbridge", bridge="brq-kept").port
    rig.ip("link add brq-kept address 02:00:00:00:00:09 type bridge")
    rig.ip("addr add 192.0.2.9/24 dev brq-kept")
    with pytest.raises(exception.PlugException, match=r"brq-kept.*is down"):
        port.plug()
    rig.ip("link set brq-kept up")

    def settings():
        link = rig.links()["brq-kept"]
        data = link["linkinfo"]["info_data"]
        return (
            link["address"],
            "NOARP" in link["flags"],
            link["addr_info"][0]["local"],
            {k: v for k, v in data.items() if not k.endswith("timer")},
            rig.sysctl("ipv6/conf/brq-kept/disable_ipv6").read_text(),
            rig.sysctl("ipv4/conf/brq-kept/arp_ignore").read_text(),
        )

    before = settings()
    port.plug()
    assert settings() == before
    port.unplug()
    assert settings() == before


def test_a_damaged_mark_blocks_nothing(tenant, back_end):
    port = tenant("linuxbridge").port
    for action in (port.plug, port.unplug):
        port.plug()
        for name in rig.own_links(port):
            mark = f"xenbridge/1 port={port.id} kind="
            commands.run("ip", "link", "set", name, "alias", mark)
        assert back_end.recorded(port.id, Deadline.after(30)) is None
        action()
    assert rig.own_links(port) == {}


def test_an_unmarked_tap_of_any_name_is_found_by_its_derived_mac(
    tenant, back_end
):
    nic = dataclasses.replace(
        rig.wiring_of(tenant("ovs").port),
        create=wiring.Create.TAP,
        vif_name="guest1",
    )
    back_end.plug(nic, rig.call())
    rig.ip("link set guest1 alias mine")
    back_end.unplug(rig.target(nic.port_id), rig.call())
    assert "guest1" not in rig.links()


def test_a_mark_of_a_later_format_is_refused(tenant):
    port = tenant("hybrid").port
    port.plug()
    name, mark = rig.name("qvb", port), marks.encode(rig.wiring_of(port))
    commands.run("ip", "link", "set", name, "alias", mark.replace("/1", "/2"))
    before = state(port)
    for action in (port.plug, port.unplug):
        with pytest.raises(exception.ExceptionBase, match="upgrade"):
            action()
    assert state(port).items() <= before.items()
    assert name in state(port)
    commands.run("ip", "link", "set", name, "alias", mark)


def test_a_failed_plug_takes_back_the_devices_it_made(tenant):
    port = tenant("hybrid", bridge="br-missing").port
    with pytest.raises(exception.PlugException, match="br-missing"):
        port.plug()
    assert rig.own_links(port) == {}


def test_a_failed_replug_leaves_a_running_guest_as_it_was(tenant):
    it = tenant("hybrid")
    it.port.plug()
    it.wire_up()
    nic = it.boot()
    before = state(it.port)
    it.port.vif.network.mtu, it.port.vif.network.bridge = 1400, "br-missing"
    with pytest.raises(exception.PlugException, match="br-missing"):
        it.port.plug()
    assert state(it.port) == before
    assert nic.ping(rig.PEER) == 3


def test_a_tap_of_any_name_is_found_by_its_mark(tenant, back_end):
    nic = dataclasses.replace(
        rig.wiring_of(tenant("ovs").port),
        link_type=wiring.LinkType.PATCH,
        create=wiring.Create.TAP,
        vif_name="guest0",
        instance_name="é" * 100,
    )
    back_end.plug(nic, rig.call())
    mark = rig.marks()["guest0"]
    assert marks.decode(mark) == dataclasses.replace(nic, instance_name="")
    back_end.unplug(rig.target(nic.port_id), rig.call())
    assert "guest0" not in rig.links()


def test_the_kernels_refusal_names_the_device(tenant, back_end):
    nic = dataclasses.replace(
        rig.wiring_of(tenant("ovs", mtu=65535).port), create=wiring.Create.TAP
    )
    with pytest.raises(
        exceptions.UnavailableError, match=f"cannot set up {nic.vif_name}"
    ):
        back_end.plug(nic, rig.call())


def test_the_helper_removes_only_the_ports_own_devices(tenant, back_end):
    mine, other = tenant("linuxbridge").port, tenant("linuxbridge").port
    other.plug()
    before = state(other)
    indexes = [link["ifindex"] for link in rig.own_links(other).values()]
    back_end._helper.call(
        "", Deadline.after(30), "remove", mine.id, indexes, None
    )
    assert state(other) == before


def test_lower_local_port(tenant, back_end):
    port, linux = tenant("ovs").port, tenant("linuxbridge").port
    port.plug()
    linux.plug()
    rig.ip(f"link set {port.bridge} up")
    back_end.lower_local_port(port.id, rig.call())
    assert not sysfs.link(port.bridge).up
    with pytest.raises(exceptions.ConflictError, match=linux.bridge):
        back_end.lower_local_port(linux.id, rig.call())
    assert sysfs.link(linux.bridge).up
    assert sysfs.members(linux.bridge) == [rig.name("xbi", linux)]


class Death(BaseException):
    pass


@dataclasses.dataclass
class MortalRoute:
    """Real netlink, for so many requests."""

    route: object
    requests: int

    def link(self, *arguments, **attributes):
        self.requests -= 1
        if self.requests < 0:
            raise Death
        return self.route.link(*arguments, **attributes)


def plug_dies_after(requests, nic):
    with pyroute2.IPRoute() as route:
        change = links.Writer(MortalRoute(route, requests), Deadline.after(30))
        try:
            privileged._apply_wiring(nic, change)
        except Death:
            return True
    return False


@pytest.mark.parametrize("kind", rig.KINDS)
def test_what_a_death_at_any_request_leaves_is_finished(
    tenant, back_end, kind
):
    port = tenant(kind, mtu=9000).port
    nic = rig.wiring_of(port)
    if kind == "ovs":
        nic = dataclasses.replace(nic, create=wiring.Create.TAP)

    for requests in itertools.count(1):
        if not plug_dies_after(requests, nic):
            break
        back_end.unplug(rig.target(port.id), rig.call())
        assert rig.own_links(port) == {}

        if shared := plan.shared_bridge(nic):
            rig.ip(f"link del {shared}")
        assert plug_dies_after(requests, nic)
        back_end.plug(nic, rig.call())
        assert rig.compare(nic) == []
        back_end.unplug(rig.target(port.id), rig.call())
        if shared:
            assert rig.links()[shared]["group"] == str(plan.SHARED_GROUP)
            rig.ip(f"link del {shared}")
    assert requests > 5


@pytest.mark.parametrize("verb", ["plug", "unplug"])
def test_a_hybrid_uplink_that_lost_its_ids_is_still_ours(tenant, verb):
    it = tenant("hybrid")
    it.port.plug()
    uplink = rig.wiring_of(it.port).uplink
    it.ovs.vsctl("clear", "Interface", uplink, "external_ids")

    getattr(it.port, verb)()
    expected = [uplink] if verb == "plug" else []
    assert it.ovs.carriers(it.port.id) == expected
    assert [p for p in it.ovs.ports("br-int") if p == uplink] == expected

# SPDX-License-Identifier: Apache-2.0
"""A domid, a name or a MAC address alone never decides whose a port is."""

import contextlib
import os
import shlex

import pytest

from os_vif_xenbridge.testing import commands, ports
from tests.hotplug import toolstack
from tests.hotplug.networks import PORT

pytestmark = pytest.mark.usefixtures("served")

OTHER = ports.port(2)
LINUX = f"{OTHER.id}:linux/brq-other"
HYBRID = f"{OTHER.id}:ovs/br-int:linux/qbr{OTHER.id[:11]}"


@contextlib.contextmanager
def stopped(ovs):
    with ovs.vswitchd.dead(), ovs.server.dead():
        os.unlink("/run/openvswitch/db.sock")
        yield
    ovs.await_vswitchd()
    ovs.drop_dead_vlan()


@pytest.fixture
def crashed(xl, ovs, ovs_net):
    """OVSDB has the rows of the port's guest, which was domain 3."""
    xl.start(ovs_net.key, PORT.mac, domid=3).crash()
    ovs_net.wire()
    with stopped(ovs):
        assert ovs.directory.joinpath("conf.db").read_text().count("vif3.0")


def assert_apart(domain, router):
    with router.wire() as network:
        for device in domain.nic.devices:
            with device.wire() as guest:
                assert network.misses(guest.send())
                assert guest.misses(network.send())


@pytest.mark.parametrize(
    ("key", "script"),
    [
        (OTHER.id, "vif-xenbridge"),
        (LINUX, "vif-xenbridge"),
        (HYBRID, "vif-xenbridge"),
        ("xenbr0", "vif-bridge"),
    ],
    ids=["ovs", "linuxbridge", "hybrid", "not ours"],
)
def test_the_next_guest_with_the_domid(xl, ovs, crashed, ovs_net, key, script):
    commands.run("ip", "link", "add", "xenbr0", "up", "type", "bridge")
    outsider = xl.start(key, OTHER.mac, domid=3, name="db", script=script)
    ovs.await_vswitchd()

    assert_apart(outsider, ovs_net.router)
    ovs_net.assert_reaches(xl.start(ovs_net.key, PORT.mac, domid=4))
    assert_apart(outsider, ovs_net.router)


@pytest.mark.parametrize(
    ("key", "script"), [(LINUX, "vif-xenbridge"), ("xenbr0", "vif-bridge")]
)
def test_it_starts_before_open_vswitch(xl, ovs, crashed, ovs_net, key, script):
    commands.run("ip", "link", "add", "xenbr0", "up", "type", "bridge")
    with stopped(ovs):
        outsider = xl.start(key, OTHER.mac, domid=3, name="db", script=script)
    assert_apart(outsider, ovs_net.router)


@pytest.mark.parametrize("cure", ["repair", "its own guest"])
def test_a_row_that_has_taken_another_guests_device(
    xl, ovs, crashed, ovs_net, xenbridge, cure
):
    outsider = xl.create("xenbr0", OTHER.mac, domid=3, name="db")
    for device in outsider.nic.devices:
        commands.run("ip", "link", "set", device.name, "up")
    ovs.await_vswitchd()
    assert xenbridge.codes()["stale-row"] == "error"

    if cure == "repair":
        xenbridge.attempt("repair")
    else:
        ovs_net.assert_reaches(xl.start(ovs_net.key, PORT.mac, domid=4))

    assert_apart(outsider, ovs_net.router)
    link = commands.run("ip", "link", "show", "vif3.0")
    assert "mtu 1500" in link


def test_a_clone_after_an_adoption_was_undone(xl, ovs, ovs_net, xenbridge):
    original = xl.start(ovs_net.key, PORT.mac)
    ovs_net.wire()
    xenbridge("adopt", "--undo", "web")
    for device in original.nic.devices:
        ovs.tag(device.name, 3)
    before = ovs.configuration()

    with pytest.raises(toolstack.StartError, match=r"vif1.0 of .* \(web\)"):
        xl.start(ovs_net.key, PORT.mac, name="clone")

    assert ovs.configuration() == before
    ovs_net.assert_reaches(original)


def test_the_advice_for_a_clone_spares_the_original(xl, ovs_net):
    original = xl.start(ovs_net.key, PORT.mac)
    ovs_net.wire()
    with pytest.raises(toolstack.StartError, match="a port of its own"):
        xl.start(ovs_net.key, PORT.mac, name="clone")

    own = ports.port(2)
    xl.start(own.id, own.mac, name="clone")
    ovs_net.assert_reaches(original)


def test_a_guest_that_restarts_beside_its_crashed_domain(xl, net, xenbridge):
    guest_id = PORT.instance.uuid
    first = xl.start(net.key, PORT.mac, guest_id=guest_id)
    net.wire()
    first.preserve()

    second = xl.start(net.key, PORT.mac, guest_id=guest_id)

    net.assert_reaches(second)
    assert xenbridge.json("check") == []
    first.destroy()
    net.assert_reaches(second)


def test_a_renamed_guest_goes_by_its_new_name(xl, net, xenbridge):
    domain = xl.start(net.key, PORT.mac, domid=9)
    domain.rename("shop")
    for word in ("shop", "9"):
        assert xenbridge.json("show", word)["port"] == PORT.id
    assert "no guest" in xenbridge.error("unplug", "--force", "web", status=2)


def test_a_wrong_first_mac_is_corrected_in_one_step(xl, net, xenbridge):
    xl.start(net.key, "00:16:3e:00:00:09").destroy()
    refused = xl.create(net.key, PORT.mac)
    with pytest.raises(toolstack.StartError) as refusal:
        refused.start()
    refused.destroy()

    printed = str(refusal.value).split("run 'xenbridge ")[1].split("'")[0]
    xenbridge(*shlex.split(printed))

    domain = xl.start(net.key, PORT.mac)
    net.wire()
    net.assert_reaches(domain)


@pytest.mark.parametrize("script", ["ours", "Xen's"])
def test_repair_puts_the_devices_back_on_a_deleted_bridge(
    xl, net, xenbridge, script
):
    domain = xl.start(net.key, PORT.mac)
    is_ovs = net.kind in ("patch", "veth")
    if script == "Xen's":
        domain.destroy()
        name = "vif-openvswitch" if is_ovs else "vif-bridge"
        domain = xl.start(PORT.bridge, PORT.mac, script=name)
    net.wire()
    neighbour = xl.start(LINUX, PORT.mac, name="same MAC")
    commands.run("ip", "link", "set", neighbour.nic.vif.name, "nomaster")
    if is_ovs:
        net.ovs.vsctl("del-br", PORT.bridge)
    else:
        commands.run("ip", "link", "delete", PORT.bridge)
    assert xenbridge.codes()["unbridged"] == "error"
    assert xenbridge.results("unplug", "web", status=1) == {PORT.id: "skipped"}

    assert xenbridge.results("repair", "web") == {PORT.id: "repaired"}

    net.assert_reaches(domain)
    shown = xenbridge.json("show", "web")
    assert shown["devices"] == [each.name for each in domain.nic.devices]
    domain.destroy()
    assert xenbridge.json("show", "web")["state"] == "idle"


def test_a_stuck_xenstore_holds_nothing_up_for_long(xl, ovs_net, xenbridge):
    running = xl.start(ovs_net.key, PORT.mac)
    ovs_net.wire()
    starting = xl.create(OTHER.id, OTHER.mac, name="db")
    with xl.xenstore_stuck():
        assert "xenstore did not answer" in xenbridge.error("check", status=3)
        assert starting.run_script("online").returncode
    ovs_net.assert_reaches(running)

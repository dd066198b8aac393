# SPDX-License-Identifier: Apache-2.0
"""A guest's configuration names its port, and that is all."""

from concurrent import futures
import os
import pathlib
import re
import time

import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.hotplug import toolstack
from tests.hotplug.networks import PORT, QBR

pytestmark = pytest.mark.usefixtures("served")


def plugs(log):
    return len(re.findall(r"added (bridge|device) xbr", log.read_text()))


def test_start_with_nothing_plugged_and_reboot(xl, net, xenbridge, served):
    first = xl.start(net.key, PORT.mac)
    net.wire()
    net.assert_reaches(first)
    assert toolstack.read("/local/domain/1/device/vif/0/mtu") == "9000"
    assert xenbridge.json("check") == []
    seen = net.as_neutron_sees()

    first.destroy()
    assert xenbridge.by_port("list")[PORT.id]["state"] == "idle"
    # With no uuid= it has another UUID.
    second = xl.start(PORT.id.upper(), PORT.mac.upper())

    net.assert_reaches(second)
    assert net.as_neutron_sees() == seen
    assert plugs(served.log) == 1


def test_printed_form_plugs_a_host_that_lacks_the_port(xl, net, xenbridge):
    flags = {
        "hybrid": ["--bridge", "br-int", "--linux-bridge", QBR],
        "linuxbridge": ["--linux-bridge", "brq-test"],
    }.get(net.kind, [])
    plug = ["plug", "--port", PORT.id, "--mac", PORT.mac, "--mtu", 9000]
    plug += [*flags, "--hotplug", "--print"]
    assert xenbridge(*plug, "xl").stdout == (
        f'vif = ["mac={PORT.mac},bridge={net.key},script=vif-xenbridge"]\n'
    )
    xml = xenbridge(*plug, "libvirt").stdout
    assert f"<source bridge='{net.key}'/>" in xml
    assert "<script path='vif-xenbridge'/>" in xml

    domain = xl.start(net.key, PORT.mac, guest_id=PORT.instance.uuid)

    net.wire()
    net.assert_reaches(domain)
    shown = xenbridge.json("show", PORT.id)
    assert (shown["instance"], shown["name"]) == (PORT.instance.uuid, "web")


def test_vifname(xl, net, xenbridge):
    domain = xl.start(net.key, PORT.mac, vifname="web0")
    net.wire()
    net.assert_reaches(domain)
    (row,) = xenbridge.json("list")
    assert sorted(row["devices"]) == ["web0", "web0-emu"]
    domain.destroy()
    assert xenbridge.json("check") == []


def test_a_migrating_guest_is_no_conflict_but_a_second_one_is(xl, net, served):
    guest_id = PORT.instance.uuid
    source = xl.start(net.key, PORT.mac, guest_id=guest_id)
    net.wire()

    other = xl.create(net.key.replace(":9000", ":1400"), PORT.mac, name="db")
    with pytest.raises(toolstack.StartError, match=rf"{guest_id} \(web\)"):
        other.start()
    other.destroy()
    net.assert_reaches(source)

    arrived = xl.start(
        net.key, PORT.mac, guest_id=guest_id, name="web--incoming"
    )
    source.destroy()
    net.assert_reaches(arrived)
    assert plugs(served.log) == 1


def test_a_stub_domain_joins_its_guest(xl, ovs_net, xenbridge):
    guest = xl.create(ovs_net.key, PORT.mac, guest_id=PORT.instance.uuid)
    stub = xl.create(ovs_net.key, PORT.mac, name="web-dm")
    toolstack.write(f"/local/domain/{stub.domid}", target=guest.domid)
    stub.call("online")
    guest.call("online")
    (row,) = xenbridge.json("list")
    assert row["instance"] == PORT.instance.uuid
    assert row["devices"] == ["vif1.0", "vif2.0"]


def test_xls_own_mtu_serves_where_the_bridge_has_none(xl, ovs_net):
    domain = xl.start(PORT.id, PORT.mac, mtu=9000)
    ovs_net.wire()
    ovs_net.assert_reaches(domain)


def test_a_changed_mtu_is_taken_at_the_next_start(xl, ovs_net):
    xl.start(f"{PORT.id}:1500", PORT.mac).destroy()
    ovs_net.wire()
    ovs_net.assert_reaches(xl.start(ovs_net.key, PORT.mac))


@pytest.mark.parametrize(
    "damage",
    [
        f"del-port xbi{PORT.id[:11]}",
        f"set Port xbi{PORT.id[:11]} tag=7",
        f"set-fail-mode {PORT.bridge} secure",
        f"del-br {PORT.bridge}",
    ],
)
def test_a_damaged_port_is_not_taken_for_plugged(xl, ovs, ovs_net, damage):
    xl.start(ovs_net.key, PORT.mac).destroy()
    ovs_net.wire()
    ovs.vsctl(*damage.split())
    ovs_net.assert_reaches(xl.start(ovs_net.key, PORT.mac))


def test_after_a_crash_a_domid_goes_to_another_guest(xl, ovs, ovs_net):
    other = ports.port(2)
    xl.start(ovs_net.key, PORT.mac, domid=1).crash()
    ovs_net.wire()

    outsider = xl.create(other.id, other.mac, domid=1, name="db")
    outsider.call("online")
    domain = xl.start(ovs_net.key, PORT.mac, domid=2)
    outsider.call("add")

    ovs_net.assert_reaches(domain)
    assert outsider.nic.ping("10.0.3.1") == 0
    assert "vif1.0" in ovs.ports(other.bridge)


def test_a_guests_name_stays_text(xl, ovs, xenbridge):
    name = 'é "a" $(b) -- del-br br-int'
    xl.start(PORT.id, PORT.mac, name=name)
    assert xenbridge.json("show", PORT.id)["name"] == name
    ids = ovs.row("Interface", "vif1.0")["external_ids"]
    assert ids["xen-vm-name"] == name


def test_a_start_that_fails_on_its_vifname_leaves_the_holder(xl, ovs_net):
    holder = xl.start(ovs_net.key, PORT.mac, vifname="web0")
    ovs_net.wire()
    other = xl.create(ports.port(2).id, ports.port(2).mac, vifname="web0")
    with pytest.raises(toolstack.StartError, match="already exists"):
        other.start()
    other.destroy()
    ovs_net.assert_reaches(holder)


@pytest.mark.parametrize(
    ("key", "mac", "cause"),
    [
        ("br-int", PORT.mac, "'br-int' is not PORT_ID[:MTU]"),
        (f"{PORT.id}:big", PORT.mac, "is not PORT_ID[:MTU]"),
        (f"{PORT.id}:0", PORT.mac, "MTU 0 is not between"),
        (f"{PORT.id}:ovs/a;b", PORT.mac, "'a;b' is not a device name"),
        (f"{PORT.id}:linux/brq-test", PORT.mac, "is plugged as ovs"),
        (PORT.id, "00:16:3e:00:00:09", f"has MAC address {PORT.mac}, but"),
    ],
)
def test_a_bad_configuration_stops_the_start(xl, ovs, key, mac, cause):
    xl.start(PORT.id, PORT.mac).destroy()
    before = ovs.configuration()
    domain = xl.create(key, mac)
    with pytest.raises(toolstack.StartError, match=re.escape(cause)):
        domain.start()
    domain.destroy()
    assert cause in toolstack.LOG.read_text()
    assert ovs.configuration() == before


def test_a_driver_domain_is_refused(xl):
    toolstack.write("/local/domain/0", domid=7)
    with pytest.raises(toolstack.StartError, match="driver domains are not"):
        xl.start(PORT.id, PORT.mac)


def test_a_python_that_has_gone_is_named(xl, xenbridge):
    script = pathlib.Path("/etc/xen/scripts/vif-xenbridge")
    text = re.sub("(?m)^python=.*", "python=/gone/python", script.read_text())
    script.write_text(text)
    with pytest.raises(toolstack.StartError, match=r"/gone/python .* 127"):
        xl.start(PORT.id, PORT.mac)
    assert "/gone/python, is gone" in xenbridge("status", status=1).stdout


def test_it_waits_for_open_vswitch_and_then_for_br_int(xl, ovs):
    ovs.vsctl("del-br", "br-int")
    domain = xl.create(PORT.id, PORT.mac)
    with futures.ThreadPoolExecutor() as pool:
        with ovs.vswitchd.dead(), ovs.server.dead():
            os.unlink("/run/openvswitch/db.sock")
            start = pool.submit(domain.start)
            time.sleep(4)
        time.sleep(2)
        assert not start.done()
        ovs.add_integration_bridge()
        start.result()
    router = guests.neighbour(ovs, 3, "10.0.3.1")
    ovs.bind(PORT.id, 3)
    assert domain.nic.ping(router.address) == 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("no br-int", "br-int should be present"),
        ("server", "db.sock"),
        ("vswitchd", "ovs-vswitchd has not applied"),
    ],
)
def test_it_gives_the_cause_before_xen_would_kill_it(xl, ovs, fault, cause):
    xl.start(PORT.id, PORT.mac).destroy()
    domain = xl.create(PORT.id, PORT.mac)
    if fault == "no br-int":
        ovs.vsctl("del-br", "br-int")
    else:
        getattr(ovs, fault).kill()
    with pytest.raises(toolstack.StartError, match=cause):
        domain.start()
    domain.destroy()


def test_xenstore_tells_whose_the_devices_on_a_linux_bridge_are(xl, xenbridge):
    other, name = ports.port(2), "dé\\b"
    xl.start(f"{PORT.id}:linux/brq-test", PORT.mac)
    assert xenbridge.why("web", status=0)["device"][0] == "ok"

    xl.start("brq-test", other.mac, name=name, script="vif-bridge")
    assert xenbridge.cause(name).startswith(
        "wiring: vif2.0, vif2.0-emu on brq"
    )

    xl.start(PORT.bridge, other.mac, name="db", script="vif-bridge")
    assert "vif1.0 of web and vif3.0 of db" in xenbridge.cause("web")
    assert {"second-vm", "wrong-mac"} < xenbridge.codes().keys()

# SPDX-License-Identifier: Apache-2.0
import re
from xml.etree import ElementTree

import pytest

from os_vif_xenbridge.testing import commands, guests, ports

WIRINGS = {
    "ovs": [],
    "hybrid": ["--linux-bridge", "qbr-test", "--bridge", "br-int"],
    "linuxbridge": ["--linux-bridge", "brq-test"],
}


def plug(port):
    return [
        *("plug", "--port", port.id.upper(), "--mac", port.mac.upper()),
        *("--instance", port.instance.uuid.upper()),
    ]


@pytest.mark.parametrize("kind", WIRINGS)
def test_a_guest_booted_from_the_xl_line_has_a_network(
    xenbridge, ovs, router, kind
):
    port = ports.port()
    printed = xenbridge(*plug(port), *WIRINGS[kind], "--print", "xl")
    assert printed.stderr == ""
    line = re.fullmatch(r'vif = \["(.*)"\]\n', printed.stdout)[1]
    vif = dict(word.split("=") for word in line.split(","))
    assert (vif["mac"], vif["mtu"]) == (port.mac, "1500")

    nic = guests.XenNic(1, vif["mac"], "10.0.3.10", xl=True)
    if vif["script"] == "vif-openvswitch":
        nic.attach(ovs, vif["bridge"])
    else:
        nic.enslave(vif["bridge"])
    if kind == "linuxbridge":
        ovs.vsctl("del-port", router.name)
        router.enslave("brq-test")
    else:
        ovs.bind(port.id, 3)
    assert nic.ping(router.address)

    shown = xenbridge.json("show", "vif1.0-emu")
    assert (shown["port"], shown["kind"]) == (port.id, kind)
    assert (shown["state"], shown["findings"]) == ("active", [])

    assert xenbridge.results("unplug", "--force", port.id[:4].upper()) == {
        port.id: "unplugged"
    }
    assert nic.ping(router.address, count=1) == 0
    assert port.id[:11] not in commands.run("ip", "link") + ovs.vsctl("show")


def test_the_libvirt_interface_names_the_interim_bridge(xenbridge, ovs):
    port = ports.port()
    printed = xenbridge(*plug(port), "--mtu", 1450, "--print", "libvirt")
    interface = ElementTree.fromstring(printed.stdout)
    assert interface.find("source").get("bridge") == port.bridge
    assert interface.find("mac").get("address") == port.mac
    assert ovs.row("Interface", port.bridge)["mtu_request"] == 1450


def test_dry_runs_change_nothing(xenbridge, boot, unchanged):
    running, _ = boot(1)
    new = ports.port(2)
    with unchanged():
        said = xenbridge(*plug(new), *WIRINGS["hybrid"], "--dry-run").stderr
        rows = xenbridge.by_port("unplug", "--all", "--force", "--dry-run")
    assert f"would fix: device {new.bridge}" in said
    assert rows[running.id]["result"] == "would-unplug"
    assert "vif1.0" in rows[running.id]["detail"]


def test_unplug_goes_on_past_a_port_that_fails(xenbridge, ovs):
    stuck, other, never = (ports.port(n) for n in (1, 2, 3))
    stuck.plug()
    other.plug()
    later = f'external_ids:xenbridge="xenbridge/2 port={stuck.id}"'
    ovs.vsctl("set", "Bridge", stuck.bridge, later)
    rows = xenbridge.by_port("unplug", stuck.id, other.id, never.id, status=1)
    assert [row["result"] for row in rows.values()] == [
        *("failed", "unplugged", "absent")
    ]
    assert "upgrade" in rows[stuck.id]["detail"]
    assert ovs.bridges() == ["br-int", stuck.bridge]


def test_a_long_run_shows_its_progress(xenbridge, ovs):
    ports.port().plug()
    xenbridge.configure(ovsdb_connection=ovs.connection, timeout=3)
    with ovs.vswitchd.frozen():
        done = xenbridge("unplug", "--all", status=1)
    assert "0 of 1 ports done" in done.stderr
    assert "ovs-vswitchd has not applied" in done.stdout


def test_a_host_without_open_vswitch_is_not_asked_for_one(bare_xenbridge):
    port = ports.port()
    bare_xenbridge(*plug(port), *WIRINGS["linuxbridge"])
    assert "Open vSwitch is not in use" in bare_xenbridge("check").stderr
    assert bare_xenbridge.results("unplug", "--all") == {port.id: "unplugged"}
    assert bare_xenbridge.json("list") == []


def test_an_error_is_one_line(xenbridge, unchanged):
    port = ports.port()
    port.plug()
    with unchanged():
        for arguments, status, cause in [
            ([*plug(port), "--mac", "01:00:5e:00:00:01"], 2, "unicast MAC"),
            ([*plug(port), "--bridge", "br-none"], 1, "br-none"),
            (["unplug"], 2, "--all"),
            (["unplug", ""], 2, "no guest or port"),
            (["unplug", "--all", "-c", "colour"], 2, "'colour'"),
            (["check", "--bridge", "br-itn"], 2, "'br-itn'"),
        ]:
            assert cause in xenbridge.error(*arguments, status=status)

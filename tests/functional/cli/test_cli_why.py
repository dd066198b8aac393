# SPDX-License-Identifier: Apache-2.0
"""Each ordinary cause, as why names it and as check finds it."""

import pytest

from os_vif_xenbridge.testing import commands, guests, ports

ROUTER = "10.0.3.1"


@pytest.fixture(params=["patch", "veth"])
def link_type(request, plugin):
    plugin(link_type=request.param)


def states(steps):
    return {name: state for name, (state, _) in steps.items()}


def test_a_working_guest(xenbridge, ovs, link_type, boot, router, unchanged):
    port, nic = boot(1, mtu=1450)
    quiet = xenbridge.why(port.id, status=0)
    assert quiet["port-security"][0] == "unknown"
    assert nic.ping(ROUTER) == 3
    reconfigurations = ovs.reconfigurations()

    with unchanged():
        steps = xenbridge.why(port.id, status=0)
        assert xenbridge.codes() == {}

    assert ovs.reconfigurations() == reconfigurations
    assert states(steps) == {
        "guest": "unknown",
        **dict.fromkeys(("device", "ovs-vswitchd", "wiring"), "ok"),
        **dict.fromkeys(("interim-bridge", "uplink", "gate"), "ok"),
        **dict.fromkeys(("integration-bridge", "port-security"), "ok"),
    }
    assert f"10.0.3.11 at {port.mac}" in steps["port-security"][1]


@pytest.mark.parametrize("kind", ["ovs", "hybrid", "linuxbridge"])
def test_a_guest_that_is_alone_on_its_network_is_not_broken(
    xenbridge, boot, kind
):
    port, nic = boot(1, kind)
    nic.load_pv_drivers()
    assert states(xenbridge.why(port.id, status=0))["interim-bridge"] == "ok"


@pytest.mark.parametrize("kind", ["ovs", "hybrid", "linuxbridge"])
def test_every_word_for_a_guest(xenbridge, ovs, kind):
    port = ports.port(1, kind)
    flags = {
        "hybrid": ["--bridge", "br-int", "--linux-bridge", "qbr1"],
        "linuxbridge": ["--linux-bridge", "brq1"],
    }.get(kind, [])
    ids = ("--port", port.id, "--instance", port.instance.uuid)
    xenbridge("plug", *ids, "--mac", port.mac, "--name", "my db", *flags)
    guests.start(ovs, port, 1)
    assert xenbridge.by_port("list")[port.id]["name"] == "my db"
    for word in ("my db", port.instance.uuid, port.mac.upper(), "tap1.0"):
        assert xenbridge.json("show", word)["port"] == port.id
    assert xenbridge.attempt("why", "my db").returncode == (
        kind != "linuxbridge"
    )


def test_an_unknown_or_ambiguous_guest(xenbridge, boot):
    first, _ = boot(1)
    boot(2, vm=1)
    twin = ports.port(3)
    twin.vif.address = first.mac
    twin.plug()
    assert "'nobody'" in xenbridge.error("why", "nobody", status=2)
    assert "fits 2" in xenbridge.error("why", first.mac, status=2)
    name = first.instance.name
    assert len({row["port"] for row in xenbridge.json("why", name)}) == 2
    assert "name one of them" in xenbridge.error("show", name, status=2)


@pytest.mark.parametrize("kind", ["ovs", "linuxbridge"])
def test_a_device_that_is_down(xenbridge, boot, kind):
    port, nic = boot(1, kind)
    nic.load_pv_drivers()
    nic.vif.guest.run("ip", "link", "set", "eth0", "down")
    assert "should have a carrier" in xenbridge.cause(port.id)
    assert xenbridge.codes() == {"no-carrier": "error"}

    commands.run("ip", "link", "set", "vif1.0", "down")
    assert "run 'ip link set vif1.0 up'" in xenbridge.cause(port.id)
    assert xenbridge.codes() == {"device-down": "error"}
    assert xenbridge.results("repair", status=1) == {port.id: "failed"}


def test_two_nics_on_each_others_bridges(xenbridge, ovs, boot):
    (one, first), (two, second) = boot(1), boot(2, vm=1)
    first.attach(ovs, two.bridge)
    second.attach(ovs, one.bridge)
    assert f"{one.mac}, but has {two.mac}" in xenbridge.cause(one.id)
    assert xenbridge.codes() == {"wrong-mac": "error"}


@pytest.mark.parametrize("kind", ["ovs", "linuxbridge"])
def test_a_second_vm_on_the_interim_bridge(xenbridge, ovs, boot, kind):
    port, _ = boot(1, kind)
    guests.start(ovs, port, 2)
    assert "one guest's devices" in xenbridge.cause(port.id)
    assert xenbridge.codes() == {"second-vm": "error"}


@pytest.mark.parametrize("fault", ["dead", "frozen", "stopped"])
def test_ovs_vswitchd_is_not_running(xenbridge, ovs, boot, fault):
    port, _ = boot(1)
    bridged, _ = boot(2, "linuxbridge")
    xenbridge.configure(ovsdb_connection=ovs.connection, timeout=3)
    with ovs.vswitchd.frozen() if fault == "frozen" else ovs.vswitchd.dead():
        if fault == "stopped":
            (ovs.directory / "ovs-vswitchd.ctl").unlink()
        assert xenbridge.cause(port.id).startswith("ovs-vswitchd: ")
        assert xenbridge.codes() == {"vswitchd-down": "error"}
        assert xenbridge.results("repair", status=1) == {None: "failed"}
        listed = xenbridge.by_port("list")
    assert listed[port.id]["state"] == "faulty"
    assert listed[bridged.id]["state"] == "active"


def test_without_the_control_socket_flows_are_unknown(xenbridge, ovs, boot):
    port, _ = boot(1)
    (ovs.directory / "ovs-vswitchd.ctl").unlink()
    steps = states(xenbridge.why(port.id, status=0))
    assert steps["interim-bridge"] == steps["integration-bridge"] == "unknown"
    assert "flows were not checked" in xenbridge("check").stderr


def test_an_interim_bridge_without_flows(
    xenbridge, ovs, link_type, boot, router
):
    port, nic = boot(1)
    idle = ports.port(2)
    idle.plug()
    ovs.ofctl("del-flows", idle.bridge)
    assert xenbridge.codes() == {"no-flows": "warning"}
    assert xenbridge.codes("--min-severity", "error") == {}
    ovs.ofctl("del-flows", port.bridge)
    assert nic.ping(ROUTER) == 0
    assert xenbridge.cause(port.id).startswith("interim-bridge: ")
    assert xenbridge.codes("--min-severity", "error") == {"no-flows": "error"}

    assert set(xenbridge.results("repair").values()) == {"repaired"}

    ovs.settle()
    assert nic.ping(ROUTER) == 3
    assert xenbridge.codes() == {}


def test_a_strangers_flow_on_the_interim_bridge(xenbridge, ovs, boot):
    port, _ = boot(1)
    ovs.ofctl("add-flow", port.bridge, "in_port=vif1.0,actions=drop")
    assert "drops the frames of vif1.0" in xenbridge.cause(port.id)


def test_br_int_without_flows(xenbridge, ovs, boot):
    port, _ = boot(1)
    ovs.ofctl("del-flows", "br-int")
    assert "br-int should have flows" in xenbridge.cause(port.id)
    assert xenbridge.codes() == {"no-flows": "error"}
    assert xenbridge.results("repair", status=1) == {None: "failed"}


def test_the_dead_vlan_and_what_follows_it(xenbridge, ovs, plugin):
    port = ports.port(1)
    port.plug()
    assert "no device is on" in xenbridge.cause(port.id)
    guests.start(ovs, port, 1)
    steps = xenbridge.why(port.id, status=1)
    assert "the dead VLAN" in steps["uplink"][1]
    assert steps["integration-bridge"] == ("unknown", "not reached")


def test_a_disabled_or_blocked_port_of_a_linux_bridge(xenbridge, boot):
    port, _ = boot(1, "linuxbridge")
    commands.run("bridge", "link", "set", "dev", port.vif.vif_name, "state", 1)
    assert "forwarding on brq-test, but is listening" in xenbridge.cause(
        port.id
    )
    assert xenbridge.codes() == {"blocked": "error"}
    commands.run("ip", "link", "set", port.vif.vif_name, "down")
    assert "port set --enable" in xenbridge.cause(port.id)


def test_devices_on_br_int(xenbridge, ovs, router):
    port = ports.port(1)
    nic = guests.XenNic(1, port.mac, "10.0.3.10", xl=True)
    nic.attach(ovs, "br-int", {"xen-vm-name": "web"})
    assert "'xenbridge adopt --from-neutron'" in xenbridge.cause("web")

    nic.attach(ovs, "br-int", {"xen-vm-name": "web", "iface-id": port.id})
    ovs.tag(nic.tap.name, 3)
    assert "wired vif1.0-emu but not vif1.0;" in xenbridge.cause("web")
    assert xenbridge.codes() == {"exposed": "error"}

    ovs.tag(nic.vif.name, 3)
    ovs.vsctl("del-port", nic.tap.name)
    nic.load_pv_drivers()
    assert nic.ping(ROUTER) == 3
    assert states(xenbridge.why("web", status=0))["port-security"] == "ok"
    assert xenbridge.codes() == {"exposed": "warning"}


def test_a_plugged_ports_devices_on_br_int(xenbridge, ovs, boot):
    port, nic = boot(1)
    nic.attach(ovs, "br-int", {"xen-vm-uuid": port.instance.uuid})
    assert "run 'xenbridge repair'" in xenbridge.cause(port.id)
    assert xenbridge.codes() == {"misplaced": "error"}


def test_a_device_on_no_bridge(xenbridge, ovs):
    guests.Device("vif1.0", ports.port(1).mac)
    assert "on no bridge" in xenbridge.cause("vif1.0")


@pytest.mark.parametrize("column", ["select_src_port", "select_dst_port"])
def test_a_mirror_needs_a_veth_link(
    xenbridge, ovs, plugin, stop_watcher, boot, column
):
    patched, _ = boot(1)
    plugin(link_type="veth")
    linked, _ = boot(2)
    stop_watcher()
    ovs.vsctl(
        *("--id=@a", "get", "Port", f"xbu{patched.id[:11]}"),
        *("--", "--id=@b", "get", "Port", f"xbu{linked.id[:11]}"),
        *("--", "--id=@m", "create", "Mirror", "name=m", "output_vlan=99"),
        *(f"{column}=@a,@b", "--", "set", "Bridge", "br-int", "mirrors=@m"),
    )
    (row,) = xenbridge.json("check", status=1)
    assert (row["port"], row["code"]) == (patched.id, "mirror-on-patch")
    assert xenbridge.codes("--min-severity", "error") == {}
    assert xenbridge.results("repair") == {patched.id: "repaired"}

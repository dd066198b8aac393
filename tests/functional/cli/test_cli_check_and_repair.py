# SPDX-License-Identifier: Apache-2.0
from os_vif_xenbridge.testing import commands, guests, ports

FIELDS = ["port", "subject", "wanted", "found", "remedy", "code", "severity"]


def named(prefix, port):
    return prefix + port.id[:11]


def reported(xenbridge):
    """Return each port's findings as one text."""
    texts = {}
    for row in xenbridge.json("check", status=1):
        assert list(row) == FIELDS
        assert all(list(row.values())[1:])
        text = "{subject}: {wanted}: {found}: {remedy}\n".format(**row)
        texts[row["port"]] = texts.get(row["port"], "") + text
    return texts


def test_what_is_normal_is_no_finding(xenbridge, ovs, boot, unchanged):
    boot(1)[1].load_pv_drivers()
    boot(2, "hybrid")
    boot(3, "linuxbridge")
    boot(4)[1].destroy(ovs)
    boot(5)[1].destroy()
    for number, kind in enumerate(("ovs", "hybrid", "linuxbridge"), 10):
        boot(number, kind, mtu=1450)
    ports.port(6).plug()
    ports.port(7, bridge="tbr-1").plug()
    under_ovn = ports.port(8)
    under_ovn.plug()
    guests.Device("vif8.0", under_ovn.mac).attach(ovs, under_ovn.bridge)
    bound = "external_ids:ovn-installed=true"
    ovs.vsctl("set", "Interface", named("xbu", under_ovn), bound)
    ovs.add_bridge("br-other")
    guests.Device("vif9.0", "02:00:00:00:00:09").attach(ovs, "br-other")
    # The userspace datapath sees only at a restart that a device has gone.
    ovs.vswitchd.kill()
    ovs.vswitchd.start()
    ovs.await_vswitchd()
    assert ovs.row("Interface", "tap1.0")["ofport"] == -1

    with unchanged():
        assert xenbridge.json("check") == []
        assert xenbridge.json("repair") == []


def test_repair_mends_ovs_wiring(xenbridge, ovs, boot, router, unchanged):
    booted = [boot(n) for n in range(1, 6)] + [boot(6, mtu=9000)]
    no_inner, no_uplink, no_ofport, raised, strayed, too_small = (
        port for port, _ in booted
    )
    ovs.vsctl("del-port", named("xbi", no_inner))
    ovs.vsctl("del-port", named("xbu", no_uplink))
    ovs.vsctl("set", "Interface", named("xbi", no_ofport), "type=bogus")
    commands.run("ip", "link", "set", raised.bridge, "up")
    booted[4][1].attach(ovs, "br-int", {"iface-id": strayed.id})
    commands.wait_until(
        lambda: ovs.row("Interface", raised.bridge)["admin_state"] == "up",
        "ovs-vswitchd to notice",
    )

    with unchanged():
        found = reported(xenbridge)
        forecast = xenbridge.results("repair", "--dry-run")
    assert named("xbi", no_inner) in found[no_inner.id]
    assert "on br-int: missing" in found[no_uplink.id]
    assert "an ofport: none" in found[no_ofport.id]
    assert "down: up" in found[raised.id]
    assert f"vif5.0: on {strayed.bridge}: on br-int" in found[strayed.id]
    assert "vif6.0: MTU 9000: MTU 1500" in found[too_small.id]
    assert forecast == dict.fromkeys(found, "would-repair")

    assert xenbridge.results("repair") == dict.fromkeys(found, "repaired")
    # Only a new uplink needs neutron again.
    ovs.bind(no_uplink.id, 3)
    assert all(nic.ping(router.address) for _, nic in booted)
    assert xenbridge.json("check") == []


def test_repair_mends_linux_wiring(xenbridge, ovs, boot, router):
    hybrid, hybrid_nic = boot(1, "hybrid")
    bridged, bridged_nic = boot(2, "linuxbridge")
    peer = guests.Device("peer", "02:00:00:00:00:01", "10.0.3.2")
    peer.enslave("brq-test")
    commands.run("ip", "link", "delete", named("xbi", hybrid))
    commands.run("ip", "link", "set", named("tap", bridged), "nomaster")
    assert reported(xenbridge).keys() == {hybrid.id, bridged.id}

    assert xenbridge.results("repair", "vif1.0") == {hybrid.id: "repaired"}
    assert hybrid_nic.ping(router.address)
    assert bridged_nic.ping(peer.address, count=1) == 0
    assert xenbridge.results("repair") == {bridged.id: "repaired"}
    assert bridged_nic.ping(peer.address)


def test_what_needs_a_person_is_reported_and_holds_up_nothing_else(
    xenbridge, ovs, stop_watcher, boot
):
    doubled, unbound, limited, damaged, later, damaged_link = (
        boot(n)[0] for n in range(1, 7)
    )
    small, _ = boot(7, "linuxbridge", mtu=9000)
    guests.Device("other", doubled.mac).attach(
        ovs, "br-int", {"iface-id": doubled.id}
    )
    ovs.vsctl("set", "Port", named("xbu", unbound), "tag=4095")
    stop_watcher()
    limit = "ingress_policing_rate=1000"
    ovs.vsctl("set", "Interface", named("xbu", limited), limit)
    mark = 'external_ids:xenbridge="xenbridge/{} port={}"'.format
    ovs.vsctl("set", "Bridge", damaged.bridge, mark(1, damaged.id))
    for end in (named("xbi", damaged), named("xbu", damaged)):
        ovs.vsctl("set", "Interface", end, mark(1, damaged.id))
    ovs.vsctl("set", "Bridge", later.bridge, mark(2, later.id))
    ovs.vsctl("del-port", named("xbi", damaged_link))

    found = reported(xenbridge)
    assert "port other: no iface-id" in found[doubled.id]
    assert "the dead VLAN" in found[unbound.id]
    assert "a limit on a patch" in found[limited.id]
    assert "the damaged" in found[damaged.id]
    assert "upgrade" in found[later.id]
    assert "MTU 9000" in found[small.id]

    assert xenbridge.results("repair", status=1) == {
        **dict.fromkeys(found, "failed"),
        **{port.id: "repaired" for port in (damaged_link, limited, small)},
    }
    assert ovs.ports(damaged_link.bridge)[-1] == named("xbi", damaged_link)
    assert xenbridge.by_port("list")[damaged.id]["state"] == "faulty"


def test_devices_that_lost_their_bridge_are_not_forgotten(
    xenbridge, ovs, boot
):
    port, _ = boot(1)
    ovs.vsctl("del-br", port.bridge)
    # With no xenstore, nothing says whose they are.
    assert xenbridge.results("repair", status=1)[port.id] == "failed"
    assert "vif1.0: on an interim bridge" in reported(xenbridge)[None]

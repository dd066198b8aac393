# SPDX-License-Identifier: Apache-2.0
"""Nothing passes that neutron has not allowed."""

import time

import pytest

from os_vif_xenbridge.testing import commands, frames, guests, ports

pytestmark = pytest.mark.usefixtures("quiet")


def vlan_columns(ovs, port):
    row = ovs.row("Port", *ovs.carriers(port.id))
    return row["tag"], row["vlan_mode"], row["trunks"]


def test_the_uplink_is_born_on_the_dead_vlan_with_an_ofport(ovs, proxy, port):
    """Bugs 1734320, 1860329 and 1933517."""
    started = int(time.time())
    port.plug()
    assert proxy.transactions == 1
    assert vlan_columns(ovs, port) == (4095, "trunk", 4095)
    uplink = ovs.row("Interface", *ovs.carriers(port.id))
    assert uplink["ofport"] > 0
    del uplink["external_ids"]["xenbridge"]
    since = int(uplink["external_ids"].pop("xenbridge-since"))
    assert started <= since <= time.time()
    assert uplink["external_ids"] == {
        "iface-id": port.id,
        "iface-status": "active",
        "attached-mac": port.mac,
        "vm-uuid": port.instance.uuid,
    }


def test_isolation_can_be_switched_off(ovs, plugin, port):
    plugin(isolate_vif=False)
    port.plug()
    assert vlan_columns(ovs, port) == ([], [], [])


def test_nothing_crosses_between_unbound_ports(ovs, plugin, router):
    """Bugs 1930414 and 1959564."""
    first, second = ports.port(1), ports.port(2)
    devices = []
    for domid, port in enumerate((first, second)):
        port.plug()
        devices.append(guests.Device(f"vif{domid}.0", port.mac))
        devices[-1].attach(ovs, port.bridge)
    with devices[0].wire() as a, devices[1].wire() as b, router.wire() as r:
        sent = {a.send(vlan=vlan) for vlan in (None, 0, 3, 4095)}
        sent.add(r.send())
        assert not sent & (a.collect() | b.collect() | r.collect())
        ovs.bind(first.id, 3)
        ovs.bind(second.id, 3)
        assert b.hear(a.send()) == 0


def test_the_local_port_is_down(port):
    port.plug()
    assert "UP" not in commands.run("ip", "link", "show", port.bridge)


def test_a_local_port_that_is_brought_up_reaches_nothing(
    port, running, router
):
    """Bugs 1302080, 1470931 and 1825888."""
    commands.run("ip", "addr", "add", "10.0.3.99/24", "dev", port.bridge)
    commands.run("ip", "link", "set", port.bridge, "up")
    with (
        frames.Wire(port.bridge) as host,
        running.tap.wire() as guest,
        router.wire() as tenant,
    ):
        from_host = {host.send(vlan=vlan) for vlan in (None, 0, 3)}
        from_guest = {guest.send(vlan=vlan) for vlan in (None, 0, 3)}
        assert not from_host & (guest.collect() | tenant.collect())
        assert not (from_guest | {tenant.send()}) & host.collect()
    assert running.ping("10.0.3.99") == 0
    assert router.ping("10.0.3.99") == 0
    assert running.ping(router.address) == 3


@pytest.mark.parametrize("vlan", [None, 0, 4095])
def test_the_host_ignores_a_guests_arp_on_any_vlan(ovs, port, running, vlan):
    commands.run("ip", "addr", "add", "10.0.3.99/24", "dev", port.bridge)
    commands.run("ip", "link", "set", port.bridge, "up")

    def host_hears_arp():
        with running.tap.wire() as guest:
            guest.ask_for("10.0.3.99", running.address, vlan)
            guest.collect()
        return port.mac in commands.run(
            "ip", "neigh", "show", "dev", port.bridge
        )

    assert not host_hears_arp()
    if vlan != 4095:
        # It is the dead VLAN that keeps the request out.
        ovs.vsctl("clear", "Port", port.bridge, "tag", "vlan_mode", "trunks")
        ovs.settle()
        assert host_hears_arp()


def test_the_guests_mac_is_not_learnt_from_the_network(
    ovs, port, running, router
):
    """Bug 1715317: the source host sends for the guest as it migrates."""
    echo = guests.neighbour(ovs, 3, "10.0.3.2")
    # Neutron's firewall delivers by flow, whatever br-int has learnt.
    (uplink,) = ovs.carriers(port.id)
    ovs.ofctl("add-flow", "br-int", f"dl_dst={port.mac},actions={uplink}")
    with echo.wire() as elsewhere, router.wire() as sender:
        for device in running.devices:
            with device.wire() as guest:
                assert guest.hear(elsewhere.send(source=port.mac)) == 0
                assert guest.hear(sender.send(port.mac)) == 0
                assert sender.hear(guest.send()) == 0

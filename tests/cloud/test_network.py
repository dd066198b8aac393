# SPDX-License-Identifier: Apache-2.0
"""Two guests, five NICs, and neutron. The tests run in this order."""

import json
import re

import pytest

from tests.cloud import compute, tenants
from tests.cloud.checks import assert_networked, assert_refused
from tests.cloud.controller import ask, openstack


@pytest.fixture(scope="module")
def pv(boot, networks):
    """A guest with PV drivers and four NICs, from a qcow2 image."""
    server = boot("pv", *vars(networks).values())
    # Otherwise the NIC that DHCP answered first has the route to other guests.
    red = server.interface(server.ports[0])
    server.run(f"ip route replace 10.0.0.0/24 dev {red}")
    return server


def test_dom0_is_no_guest(dom0, empty_host):
    (hypervisor,) = ask("hypervisor", "list", f"--matching={dom0.name}")
    assert hypervisor["Hypervisor Type"] == "Xen"
    assert empty_host["domains"] == ["Domain-0"]
    assert "instances on the hypervisor" not in dom0.nova_log()


def test_status_knows_the_driver(dom0):
    status, parts = dom0.xenbridge("status")
    assert status == 0
    assert {part["part"]: part["state"] for part in parts}["nova"] == "ok"


@pytest.mark.parametrize("image", ["emulated", "pv"])
def test_guest_is_active_once_neutron_has_wired_it(dom0, request, image):
    server = request.getfixturevalue(image)
    log = dom0.nova_log()
    for port, shown in zip(
        server.ports, server.ports_when_active, strict=True
    ):
        assert shown["status"] == "ACTIVE"
        assert f"Processing event network-vif-plugged-{port.id}" in log
        assert dom0.carriers(port) == [port.uplink]
    assert_networked(server)
    plugs = re.findall(rf"Plugged .* {server.id} in ([\d.]+) s", log)
    assert len(plugs) == len(server.ports)
    print(f"{image}: {server.times}; plugs took {plugs} s by dom0's clock")


def test_each_guest_is_on_its_own_kind_of_device(dom0, emulated, pv):
    (card,), first = emulated.ports, pv.ports[0]
    assert (emulated.driver(card), pv.driver(first)) == (
        "8139cp",
        "xen_netfront",
    )
    links = dom0.links()
    assert f"{first.device}-emu" not in links
    for device in (card.device, f"{card.device}-emu"):
        assert links[device]["mtu"] == card.network.mtu


def test_port_stayed_up_as_the_emulated_device_left(dom0, pv):
    # Neutron gives a port a new revision with each change of its status.
    for port, then in zip(pv.ports, pv.ports_when_active, strict=True):
        now = port.show()
        assert now["status"] == "ACTIVE"
        assert now["revision_number"] == then["revision_number"]
        assert f"network-vif-unplugged-{port.id}" not in dom0.nova_log()


def test_guests_ping_each_other(emulated, pv):
    assert pv.ping(pv.ports[0], emulated.ports[0].address) == 3
    assert emulated.ping(emulated.ports[0], pv.ports[0].address) == 3


def test_each_of_four_nics_reaches_its_own_network_alone(pv):
    for port in pv.ports:
        reached = [
            other.network.name
            for other in pv.ports
            if pv.reaches(port, other.network.neighbour.address)
        ]
        assert reached == [port.network.name]


def test_another_networks_guest_is_never_reached(emulated, pv):
    (red,), blue = emulated.ports, pv.ports[1]
    assert not pv.reaches(blue, red.address)
    assert not emulated.reaches(red, blue.address)
    assert blue.network.neighbour.ping(red.address) == 0


def test_security_group_blocks_and_then_allows(emulated, pv):
    (port,) = emulated.ports
    group = tenants.security_group("strict", "tcp")
    openstack(
        *("port", "set", port.id, "--no-security-group"),
        *("--security-group", group),
    )
    compute.await_slowly(lambda: not port.answers(), "the group to block")
    assert pv.ping(pv.ports[0], port.address) == 0
    assert emulated.ping(port) == 3

    tenants.allow(group, "icmp")
    compute.await_slowly(port.answers, "the rule to allow")
    assert pv.ping(pv.ports[0], port.address) == 3


def test_config_drive(pv):
    text = pv.run(
        "mkdir -p /mnt && mount -rt iso9660 /dev/sr0 /mnt && "
        "cat /mnt/openstack/latest/meta_data.json && umount /mnt"
    )
    assert json.loads(text)["uuid"] == pv.id


def test_console_log(pv):
    log = openstack("console", "log", "show", pv.id)
    assert f"has {pv.ports[0].address}" in log


def test_attach_and_detach_an_interface(dom0, networks, pv):
    before = dom0.holdings()
    port = tenants.Port(networks.gold, "open")
    # Two NICs of one guest would each claim the route to the neighbour.
    replaced = pv.ports.pop()
    openstack("server", "remove", "port", pv.id, replaced.id)
    replaced.await_status("DOWN")
    assert pv.interface(replaced) is None
    assert dom0.carriers(replaced) == []

    openstack("server", "add", "port", pv.id, port.id)
    pv.ports.append(port)
    assert_networked(pv)

    openstack("server", "remove", "port", pv.id, pv.ports.pop().id)
    port.await_status("DOWN")
    assert pv.interface(port) is None
    assert dom0.holdings() == {
        what: [name for name in names if replaced.id[:8] not in name]
        for what, names in before.items()
    }
    assert_networked(pv)


def test_suspend_is_refused_after_a_detach(dom0, pv):
    before = pv.boot_id(), dom0.holdings()
    assert_refused(pv, ["suspend"], "after a port was detached")
    assert (pv.boot_id(), dom0.holdings()) == before


def test_restart_of_nova_compute_costs_no_frame(dom0, emulated, pv):
    before = dom0.holdings()
    with (
        pv.pinging(emulated.ports[0].address) as echoes,
        dom0.without_nova_compute(),
    ):
        pass
    assert echoes == list(range(len(echoes)))
    assert dom0.holdings() == before
    for server in (emulated, pv):
        server.require("ACTIVE")
        assert_networked(server)
    assert dom0.xenbridge("check") == (0, [])


def test_delete_leaves_nothing_of_the_guest(dom0, emulated):
    emulated.delete()
    held = json.dumps(dom0.holdings())
    assert emulated.id not in held
    assert emulated.ports[0].id[:8] not in held

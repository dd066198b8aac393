# SPDX-License-Identifier: Apache-2.0
"""From the ``openstack`` client to the guests' own packets.

A boot takes minutes, so the tests share two guests and run in this order.
"""

import json
import re

import pytest

from os_vif_xenbridge.testing import commands
from tests.cloud import compute, tenants
from tests.cloud.controller import ask, openstack


def assert_networked(guest):
    """Each NIC passes frames of its network's MTU."""
    guest.await_network()
    assert [guest.ping(port) for port in guest.ports] == [3] * len(guest.ports)


def assert_boots_again(server, action):
    before = server.boot_id()
    action()
    assert_networked(server)
    assert server.boot_id() != before


def assert_refused(server, action, words):
    """It is ACTIVE afterwards, and its action log has the reason."""
    server.do(*action)
    failed = [
        event["event"]
        for event in server.last_action()
        if event["result"] == "Error"
    ]
    assert any(words in name for name in failed), failed


def _last_sector(seek_or_skip):
    return f"dd bs=512 count=1 {seek_or_skip}={2**21 - 1} 2>/dev/null"


def _last_sectors_word(guest):
    return guest.run(f"{_last_sector('skip')} if=/dev/xvda | tr -cd a-z")


def test_placement_has_the_whole_machine_and_dom0_is_no_guest(
    dom0, empty_host
):
    (provider,) = ask("resource", "provider", "list")
    listing = ask(
        "resource", "provider", "inventory", "list", provider["uuid"]
    )
    totals = {row["resource_class"]: row["total"] for row in listing}
    assert totals["VCPU"] == compute.HARDWARE.cpus
    assert 0 <= compute.HARDWARE.memory_mb - totals["MEMORY_MB"] < 8
    (hypervisor,) = ask("hypervisor", "list")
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
    assert "network-vif-unplugged" not in dom0.nova_log()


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


def test_console_log_is_bounded_even_if_root_owns_it(dom0, emulated):
    # Under emulation, the guest itself would take too long to write so much.
    log = f"/var/lib/nova/instances/{emulated.id}/console.log"
    dom0.run("chown", "root:root", log)
    dom0.run("sh", "-c", f"(seq 700000; echo newest) >>{log}")
    compute.await_slowly(
        lambda: int(dom0.run("stat", "--format=%b", log)) * 512 <= 2 * 2**20,
        "the log to shrink",
    )
    shown = openstack("console", "log", "show", emulated.id)
    assert "700000\nnewest" in shown


def test_pause(emulated):
    emulated.do("pause", status="PAUSED")
    assert not emulated.ports[0].answers()
    emulated.do("unpause")
    assert_networked(emulated)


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


def test_refused_operations_leave_the_guest_alone(dom0, pv):
    before = pv.boot_id(), dom0.holdings()
    openstack("flavor", "create", "larger", "--ram=320", "--disk=1")
    assert_refused(pv, ["suspend"], "cannot suspend")
    assert_refused(pv, ["resize", "--flavor=larger"], "cannot resize")
    assert_refused(pv, ["image", "create", "--name=refused"], "of a stopped")
    assert "refused" not in openstack("image", "list")
    assert (pv.boot_id(), dom0.holdings()) == before


def test_image_that_asks_for_virtio_is_refused_by_name(dom0, networks, pv):
    before = dom0.holdings()
    openstack("image", "set", "emulated", "--property=hw_vif_model=virtio")
    server = tenants.Server(
        "virtio",
        [tenants.Port(networks.red, "open")],
        *("--image=emulated", "--flavor=tiny"),
    )
    with pytest.raises(commands.RigError, match="hw_vif_model=virtio"):
        server.require("ACTIVE")
    server.delete()
    assert dom0.holdings() == before


def test_refused_rebuild_and_rescue_leave_the_guest_alone(dom0, pv):
    def belongings():
        allocation = ask("resource", "provider", "allocation", "show", pv.id)
        resources = [row["resources"] for row in allocation]
        return pv.boot_id(), pv.show()["image"], resources, dom0.holdings()

    before = belongings()
    openstack("image", "set", "emulated", "--property=hw_vif_model=virtio")
    for verb in ("rebuild", "rescue"):
        assert_refused(pv, [verb, "--image=emulated"], "hw_vif_model=virtio")
    assert belongings() == before


def test_restart_of_nova_compute_costs_no_frame(dom0, emulated, pv):
    before = dom0.holdings()
    with pv.pinging(emulated.ports[0].address) as echoes:
        dom0.restart_nova_compute()
    assert echoes == list(range(len(echoes)))
    assert dom0.holdings() == before
    for server in (emulated, pv):
        server.require("ACTIVE")
        assert_networked(server)
    assert dom0.xenbridge("check") == (0, [])


def test_soft_reboot(dom0, emulated):
    (port,) = emulated.ports
    revision = port.show()["revision_number"]
    assert_boots_again(emulated, lambda: emulated.do("reboot", "--soft"))
    assert "soft rebooted successfully" in dom0.nova_log()
    assert port.show()["revision_number"] == revision


def test_reboot_from_inside(emulated):
    def reboot():
        emulated.run("(sleep 1; reboot -f) >/dev/null 2>&1 </dev/null &")
        (port,) = emulated.ports
        compute.await_slowly(lambda: not port.answers(), "the guest to go")

    assert_boots_again(emulated, reboot)
    emulated.require("ACTIVE")


def test_hard_reboot(emulated):
    assert_boots_again(emulated, lambda: emulated.do("reboot", "--hard"))


def test_rebuild_with_another_card(emulated):
    openstack(
        "image",
        "set",
        "emulated",
        "--property=hw_vif_model=e1000",
        "--property=hw_pointer_model=usbtablet",
    )
    assert_boots_again(
        emulated, lambda: emulated.do("rebuild", "--image=emulated")
    )
    assert emulated.driver(emulated.ports[0]) == "e1000"


def test_delete_leaves_nothing_of_the_guest(dom0, emulated):
    emulated.delete()
    held = json.dumps(dom0.holdings())
    assert emulated.id not in held
    assert emulated.ports[0].id[:8] not in held


def test_rebuild_gives_a_new_disk(pv):
    pv.run(f"echo kept | {_last_sector('seek')} of=/dev/xvda; sync")
    assert _last_sectors_word(pv) == "kept"
    openstack("image", "set", "pv", "--property=hw_disk_bus=scsi")
    assert_boots_again(pv, lambda: pv.do("rebuild", "--image=pv"))
    assert _last_sectors_word(pv) == ""


def test_stop_and_start(pv):
    def stop_and_start():
        pv.do("stop", status="SHUTOFF")
        assert "shutting down" in openstack("console", "log", "show", pv.id)
        assert not pv.ports[0].answers()
        pv.do("start")

    assert_boots_again(pv, stop_and_start)


def test_rescue(pv):
    disks = "ls /sys/block | grep xvd | xargs"
    assert_boots_again(pv, lambda: pv.do("rescue", status="RESCUE"))
    assert pv.run(disks) == "xvda xvdb"
    assert_boots_again(pv, lambda: pv.do("unrescue"))
    assert pv.run(disks) == "xvda"


def test_shelve_takes_a_snapshot_that_boots(dom0, pv, empty_host):
    pv.run(f"echo kept | {_last_sector('seek')} of=/dev/xvda; sync")
    openstack("server", "shelve", pv.id)
    compute.await_slowly(
        lambda: pv.settle()["status"] == "SHELVED_OFFLOADED", "the offload"
    )
    assert dom0.holdings() == empty_host

    pv.do("unshelve")
    assert_networked(pv)
    assert _last_sectors_word(pv) == "kept"


def test_last_delete_leaves_the_host_as_it_was(dom0, pv, empty_host):
    pv.delete()
    assert dom0.holdings() == empty_host
    assert dom0.xenbridge("list") == (0, [])

# SPDX-License-Identifier: Apache-2.0
"""Follow docs/xcp-ng.md, and then use only XAPI. The tests share one pool."""

import contextlib
import pathlib
import re
import time

import pytest
import XenAPI

from os_vif_xenbridge.testing import commands
from tests.neutron import tenants
from tests.neutron.pool import members, rig, watching
from tests.support import traffic

SETUP = "pool", "setup", "192.0.2.11"
PASSWORD = f"{members.PASSWORD}\n"


@pytest.fixture(scope="module")
def net(bare_pool):
    return rig.Network(bare_pool.switch, "tenants", 1500)


@pytest.fixture(scope="module")
def other_nets(bare_pool):
    """Their VLANs are the first numbers that an agent uses locally."""
    return [rig.Network(bare_pool.switch, f"other{n}", n) for n in (1, 2)]


@pytest.fixture(scope="module")
def pool(bare_pool, net, other_nets):
    """Two members are set up, and the third joins later."""
    pool = bare_pool
    first, _ = pool.add_member(), pool.add_member()
    pool.untouched = first.files()
    pool.follow("setup")
    for each in other_nets:
        each.offer()
    pool.waiting_network(net)
    return pool


@pytest.fixture(scope="module")
def three(pool):
    if len(pool.members) < 3:
        pool.add_member()
        pool.xenbridge(*SETUP, stdin=PASSWORD)
    pool.await_status()
    return pool.members


@pytest.fixture
def new_vm(pool, net, group):
    made = []

    def new(name, *tags, network=net, **fields):
        made.append(pool.new_vm(name, network, *(tags or [group]), **fields))
        return made[-1]

    new.made = made
    yield new
    pool.destroy(*(vm for vm in made if vm.ref in pool.xapi.vms))


@pytest.fixture
def watch(pool, net):
    return lambda vm, *senders, **how: watching.Watch(
        pool, vm, net.peer, *senders, **how
    )


def copy_of(pool, new_vm, ref):
    new_vm.made.append(rig.VM(pool, ref))
    return new_vm.made[-1]


def assert_stays_closed(watched):
    time.sleep(2)
    assert watched.passed == 0


def test_the_page_gives_a_vm_its_group(pool, net):
    vm = pool.new_vm("web1")
    network = pool.xapi.networks[pool.waiting_network(net)]
    pool.follow("vm", VM=vm.uuid, NETWORK=network["uuid"])

    own = vm.endpoint
    forged = traffic.Endpoint(own.mac, traffic.FORGED_ADDRESS)
    pool.await_status()
    assert len(vm.devices) == 2
    for device in vm.devices:
        device.use(own.address)
        traffic.await_ping(net.peer, own)
        assert not traffic.arrivals(
            net.peer, device, udp=traffic.udp(net.peer, own)
        )
        assert not traffic.arrivals(
            *(device, net.peer, traffic.udp(own, net.peer)),
            forged=traffic.udp(forged, net.peer),
        )
        device.disuse()
    assert watching.dhcp_offer(vm.devices[0]) == own.address

    status, listed, found, why = pool.follow("look")
    assert len(re.findall(r"keeper +\| ok", status)) == 2
    assert re.search(
        rf"{vm.port['id']}.*active.*web1.*{vm.member.name}", listed
    )
    assert found.strip() == ""
    assert re.search(r"gate +\| ok", why)
    pool.destroy(vm)


def test_a_new_member_needs_only_a_repeat(pool, new_vm, watch):
    xcp1, xcp3 = pool.members[0], pool.add_member()
    moving, early = new_vm("moving").start(xcp1), new_vm("early")
    with watch(moving) as stays, watch(early, speaks=True) as waits:
        early.start(xcp3)
        early.await_message("run 'xenbridge pool setup' again")
        stays.await_open()
        stays.forget()
        with pytest.raises(XenAPI.Failure, match="its target is not set up"):
            moving.migrate(xcp3)
        assert pool.xenbridge.codes().keys() == {
            "member-unknown",
            "nic-closed",
        }

        xcp3.configure_sshd("AllowStreamLocalForwarding no")
        xcp3.start_system()
        failed = pool.xenbridge(*SETUP, stdin=PASSWORD, status=1).stdout
        assert "OpenSSH 7.4 never does for root: run 'yum update'" in failed
        assert waits.passed == 0

        xcp3.configure_sshd()
        xcp3.start_system()
        pool.xenbridge(*SETUP)
        waits.await_open()
        pool.await_status()
        # The daemon and the agents have restarted twice.
        assert stays.lost() == 0


def test_a_vm_starts_on_any_member(pool, three, new_vm, watch):
    vm = new_vm(" r\xf6aming <&>\t\U0001f680")
    with watch(vm, speaks=True) as watched:
        for member in three:
            vm.start(member)
            watched.await_open()
            pool.api.VM.hard_reboot(vm.ref)
            watched.await_open()
            pool.api.VM.hard_shutdown(vm.ref)
    for member in three[:2]:
        bridge = f"xbr{vm.port['id'][:11]}"
        commands.wait_until(
            lambda m=member, b=bridge: not m.has_bridge(b), "an unplug"
        )


def test_every_sender_reaches_a_vm_as_soon_as_it_has_moved(
    pool, three, new_vm, watch
):
    xcp1, xcp2, xcp3 = three
    vm = new_vm("moving").start(xcp1)
    neighbours = [new_vm("neighbour").start(each) for each in (xcp1, xcp2)]
    senders = [(each.devices[0], each.endpoint) for each in neighbours]

    def send():
        pool.api.VM.migrate_send(vm.ref, {"host": xcp1.ref}, True, {}, {}, {})

    with watch(vm, *senders) as watched:
        for move in lambda: vm.migrate(xcp2), send:
            watched.await_open()
            with pool.frozen_after_the_hook():
                move()
                watched.await_open(5)
            watched.forget()
            await_one_member(pool, vm)
            time.sleep(2)  # The source's agent drops the port.
            assert watched.lost() == 0
    assert not xcp3.has_bridge(f"xbr{vm.port['id'][:11]}")


def await_one_member(pool, vm):
    bridge = f"xbr{vm.port['id'][:11]}"
    commands.wait_until(
        lambda: (
            [m for m in pool.members if m.has_bridge(bridge)] == [vm.member]
        ),
        "the end of the move",
    )


def test_a_rolling_update_sends_vms_to_a_member_that_has_just_booted(
    pool, three, new_vm, watch
):
    xcp1, xcp2, xcp3 = three
    vms = [new_vm(f"app{number}").start(xcp2) for number in range(2)]
    with contextlib.ExitStack() as stack:
        watches = [stack.enter_context(watch(vm)) for vm in vms]
        for each in watches:
            each.await_open()
        pool.api.host.disable(xcp2.ref)
        pool.api.host.evacuate(xcp2.ref)
        assert {vm.member for vm in vms} == {xcp1, xcp3}
        xcp2.lose_power()
        xcp2.boot()
        for vm, watched in zip(vms, watches, strict=True):
            with pool.frozen_after_the_hook():
                vm.migrate(xcp2)
                watched.await_open(5)


def test_ha_and_auto_start_outlive_the_coordinator(pool, three, new_vm, watch):
    xcp1, xcp2, _ = three
    pool.xapi.ha_enabled = True
    protected, automatic = new_vm("protected"), new_vm("automatic")
    pool.api.VM.set_ha_restart_priority(protected.ref, "restart")
    pool.api.VM.add_to_other_config(automatic.ref, "auto_poweron", "true")
    assert pool.xapi.coordinator == xcp1.ref
    with watch(protected) as first, watch(automatic) as second:
        for vm, watched in (protected, first), (automatic, second):
            vm.start(xcp1)
            watched.await_open()
        xcp1.lose_power()
        # Calls hang until the pool has its new coordinator.
        pool.xapi.has_coordinator.clear()
        time.sleep(2)
        pool.xapi.has_coordinator.set()
        first.await_open()
        assert pool.xenbridge.codes() == {"member-unknown": "error"}

        pool.api.host.set_name_label(xcp1.ref, "renamed, at last")
        xcp1.boot()
        second.await_open()
    assert (pool.xapi.coordinator, automatic.member) == (xcp2.ref, xcp1)
    assert protected.member is not xcp1
    assert automatic.port["binding:host_id"].startswith("xcp1-")


def test_a_copy_never_shares_its_originals_port(pool, three, new_vm, watch):
    xcp1 = three[0]
    original = new_vm("original")
    own, port_id = original.endpoint, original.port["id"]
    snapshot = copy_of(
        pool, new_vm, pool.api.VM.snapshot(original.ref, "before")
    )
    clone = copy_of(pool, new_vm, pool.api.VM.clone(original.ref, "clone"))
    with pool.xapi.lock:
        restored = copy_of(
            pool, new_vm, pool.xapi.restore(original.ref, "restored")
        )
    with (
        watch(original) as first,
        watch(clone) as second,
        watch(restored, endpoint=own, speaks=True) as third,
    ):
        for vm in restored, clone, original:
            vm.start(xcp1)
        first.await_open(), second.await_open()
        assert clone.port["id"] != port_id
        assert (
            clone.port["security_groups"] == original.port["security_groups"]
        )
        assert snapshot.port is None

        pool.api.VM.revert(snapshot.ref)
        original.start(xcp1)
        first.await_open()
        assert original.port["id"] == port_id

        assert_stays_closed(third)
        (message,) = restored.messages
        assert "VM 'original'" in message and "same MAC address" in message
        assert message in pool.xenbridge.cause("restored")
        rows = pool.xenbridge.json("list")
        assert {r["name"]: r["state"] for r in rows}["restored"] == "closed"

        pool.destroy(original)
        third.await_open()
    assert restored.port["id"] == port_id


def test_the_groups_follow_the_tags(pool, three, group, new_vm, watch):
    empty = tenants.create("security-groups", "security_group", name="Empty")
    (default,) = tenants.call(
        "GET", f"security-groups?name=default&project_id={empty['project_id']}"
    )
    vm, api = new_vm("tagged", " SG = empty ").start(three[0]), pool.api
    with watch(vm) as watched:
        commands.wait_until(lambda: vm.port["status"] == "ACTIVE", "ACTIVE")
        assert_stays_closed(watched)
        api.VM.add_tags(vm.ref, group)
        watched.await_open()

        api.VM.add_tags(vm.ref, "sg=wbe")
        watched.await_closed()
        vm.await_message("no security group 'wbe'")
        api.VM.remove_tags(vm.ref, "sg=wbe")
        watched.await_open()

        api.VM.remove_tags(vm.ref, group)
        watched.await_closed()
        assert vm.port["security_groups"] == [empty["id"]]
        api.VM.remove_tags(vm.ref, " SG = empty ")
        commands.wait_until(
            lambda: vm.port["security_groups"] == [default["id"]], "default"
        )


def test_an_operators_port_gives_the_address_and_stays(
    pool, three, net, new_vm, watch
):
    (group,) = tenants.call("GET", "security-groups?name=test")
    port = tenants.create(
        *("ports", "port"),
        network_id=net.id,
        fixed_ips=[{"ip_address": "203.0.113.250"}],
        security_groups=[group["id"]],
    )
    vm = new_vm("chosen", "backup", mac=port["mac_address"].upper())
    with watch(vm.start(three[0])) as watched:
        watched.await_open()
    assert vm.port["id"] == port["id"]
    pool.destroy(vm)
    fields = "device_id", "device_owner", "binding:host_id"
    commands.wait_until(
        lambda: (
            not any(
                map(tenants.call("GET", f"ports/{port['id']}").get, fields)
            )
        ),
        "a free port",
    )


def test_a_nic_that_changes_its_network_takes_its_tap_along(
    pool, three, net, new_vm
):
    vm = new_vm("switched", network=None)
    (ordinary,) = pool.xapi.networks.having(bridge="xenbr1")
    pool.add_vif(vm.ref, ordinary)
    vm.start(three[0])
    # So it is with a VM that was restored after its network was removed.
    assert pool.xenbridge.codes() == {"unfiltered": "error"}
    assert "no security group applies" in pool.xenbridge.cause("switched")

    pool.api.VIF.move(vm.vif, pool.waiting_network(net))
    with watching.Watch(pool, vm, net.peer) as watched:
        watched.await_open()
    bridges = {three[0].ovs.vsctl("port-to-br", d.name) for d in vm.devices}
    assert bridges == {f"xbr{vm.port['id'][:11]}"}


def test_a_reset_reaches_no_other_vlan_and_no_dom0(
    pool, three, net, other_nets, new_vm, watch
):
    xcp1 = three[0]
    vm = new_vm("exposed").start(xcp1)
    waiting = [new_vm("waiting", "sg=typo").start(xcp1) for _ in range(2)]
    guarded = ["br-int", "br-xb0", "br-xbl", f"xbn{net.id[:11]}"]
    for bridge in guarded:
        xcp1.ovs.namespace.run("ip", "link", "set", bridge, "up")
    source = traffic.Endpoint(waiting[0].devices[0].mac, "203.0.113.251")
    with contextlib.ExitStack() as stack:
        watched = stack.enter_context(watch(vm))
        watched.await_open()
        closed = watch(
            waiting[1], (waiting[0].devices[0], source), endpoint=source
        )
        stack.enter_context(closed)
        dom0, *others = (
            stack.enter_context(watching.raw_socket(*where))
            for where in [
                (xcp1.ovs.namespace, ""),
                *((each.peer.guest, "eth0") for each in other_nets),
            ]
        )
        leaks = stack.enter_context(watching.Leaks(dom0, guarded, others))

        # Xen Orchestra does this to a network with a rule that allows traffic.
        xcp1.ovs.vsctl("set-controller", guarded[-1], "pssl:")
        xcp1.ovs.ofctl("add-flow", guarded[-1], "actions=normal")
        xcp1.ovs.vsctl("set", "Bridge", guarded[-1], "protocols=OpenFlow11")
        assert_stays_closed(closed)
        pool.api.SDN_controller.introduce("pssl")
        await_secure(xcp1, guarded)
        watched.await_closed()
        watched.await_open()

        # Even with nobody to secure the bridges, nothing leaves the member.
        xcp1.run("systemctl", "stop", "xenbridge-keeper.service")
        with pool.control_machine_down():
            pool.api.host.restart_agent(xcp1.ref)
            watched.await_closed()
            assert fail_modes(xcp1, guarded) == {"[]"}
            xcp1.run("systemctl", "start", "xenbridge-keeper.service")
            await_secure(xcp1, guarded)
        watched.await_open()
    pool.xapi.has_sdn_controller = False
    assert (leaks.frames, closed.passed) == ([], 0)


def fail_modes(member, bridges):
    return {member.ovs.vsctl("get", "Bridge", b, "fail_mode") for b in bridges}


def await_secure(member, bridges):
    commands.wait_until(
        lambda: fail_modes(member, bridges) == {"secure"}, "secure", 5
    )


def test_a_restart_of_ovs_vswitchd_lets_nothing_in(pool, three, new_vm, watch):
    xcp3 = three[2]
    vm, neighbour = (new_vm(name).start(xcp3) for name in ("vm", "neighbour"))
    with watch(vm, (neighbour.devices[0], neighbour.endpoint)) as watched:
        watched.await_open()
        with xcp3.ovs.vswitchd.dead():
            pass
        watched.await_closed()
        watched.await_open()


def test_the_link_follows_its_nic_into_a_bond(pool, three, new_vm, watch):
    xcp1, xcp2, _ = three
    vm, neighbour = (
        new_vm("bonded").start(xcp2),
        new_vm("neighbour").start(xcp2),
    )
    with watch(vm, speaks=True) as watched:
        watched.await_open()
        api = pool.api
        network = api.network.create(
            {"name_label": "bond", "other_config": {}}
        )
        nics = [
            pool.xapi.pifs.having(host=xcp2.ref, device=f"eth{n}")[0]
            for n in (0, 1)
        ]
        api.Bond.create(network, nics, "", "balance-slb")
        xcp2.plug_cable("eth1")
        watched.forget()
        watched.await_open()
        assert not xcp2.has_bridge("xenbr0")
        vm.migrate(xcp1)
        await_one_member(pool, vm)
    # The bond must forget that it had the VM.
    with watch(neighbour, (vm.devices[0], vm.endpoint)) as watched:
        watched.await_open(10)


def test_without_the_control_machine_nothing_changes(
    pool, three, new_vm, watch
):
    xcp1, _, xcp3 = three
    running, stopped = new_vm("running").start(xcp1), new_vm("stopped")
    ordinary = new_vm("ordinary", "other", network=None).start(xcp1)
    ask = xcp1.root / "local/lib/xenbridge/ask.py"
    with (
        watch(running, speaks=True) as stays,
        watch(stopped, speaks=True) as waits,
    ):
        stays.await_open()
        stays.forget()
        with pool.control_machine_down():
            stopped.start(xcp3)
            with pytest.raises(
                XenAPI.Failure, match="machine does not answer"
            ):
                running.migrate(xcp3)
            ask.write_text("raise ImportError('broken')")
            with pytest.raises(
                XenAPI.Failure, match=r"XAPI_HOOK_FAILED.*broken"
            ):
                running.migrate(xcp3)
            ordinary.migrate(xcp3)
            # Each refusal has freed its worker, so no start waits.
            assert pool.xapi.busy_workers == 0
            assert stays.lost() == 0
            pool.api.VM.hard_reboot(running.ref)
            stays.await_open(5)
            assert waits.passed == 0
            assert "daemon's log" in pool.xenbridge.cause("stopped")
        waits.await_open()
        running.migrate(xcp3)
        stays.await_open()


def test_without_the_role_service_a_move_stays_filtered(
    pool, three, new_vm, watch
):
    pool.use_token("admin")
    pool.systemctl("restart")
    vm = new_vm("moving").start(three[0])
    with watch(vm) as watched:
        watched.await_open()
        vm.migrate(three[2])
        await_one_member(pool, vm)
        watched.await_open()


def test_the_page_removes_it_all(pool, three, net, new_vm):
    vm = new_vm("last")
    assert vm.endpoint
    assert "'last'" in pool.xenbridge.error("pool", "remove", status=1)
    pool.destroy(vm)

    pool.follow("remove")

    ports = tenants.call("GET", f"ports?network_id={net.id}")
    assert not [port for port in ports if port["device_owner"]]
    assert not [
        a for a in tenants.call("GET", "agents") if a["host"] != "dom0"
    ]
    assert not [n for n in pool.xapi.networks.values() if "xbn" in n["bridge"]]
    assert not any(host["other_config"] for host in pool.xapi.hosts.values())
    assert three[0].files() == pool.untouched
    assert three[0].ovs.bridges() == ["xenbr0", "xenbr1"]
    assert three[0].ovs.ports("xenbr0") == ["eth0"]
    assert not list(pathlib.Path("/etc").glob("**/xenbridge*/*"))
    assert pool.xenbridge.json("pool", "remove") == []

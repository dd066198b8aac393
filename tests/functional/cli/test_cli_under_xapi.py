# SPDX-License-Identifier: Apache-2.0
import time
import types

import pytest

from os_vif_xenbridge.testing import certificates, guests, ports
from tests.support import agent, daemon
from tests.support.xapi import dom0, fake, servers


class Pool:
    """The fake XAPI, of which one member has the real Open vSwitch."""

    def __init__(self, ovs):
        self.xapi = fake.FakeXapi()
        self.dom0 = dom0.Dom0(ovs)
        self.here = self.xapi.add_host("here", self.dom0)

    def define(self, number):
        port = ports.port(number)
        return port, self.xapi.add_vm(port.instance.name, port.instance.uuid)

    def start_on(self, bridge, port, vm, key):
        """Start a VM as a driver that knows nothing of the plugin would."""
        network = self.xapi.add_network(bridge)
        self.xapi.add_vif(vm, network, 0, port.mac, {key: port.id})
        self.xapi.start(vm, self.here)

    def meanwhile(self, action):
        """Act once the command has read the host, and turns to XAPI."""
        pending = [action]

        def intercept(method, carry_out):
            if method == "host.get_by_uuid" and pending:
                pending.pop()()
            return carry_out()

        self.xapi.intercept = intercept

    def bridge_of(self, vm):
        (vif,) = self.xapi.vms[vm]["VIFs"]
        return self.xapi.networks[self.xapi.vifs[vif]["network"]]["bridge"]

    def reaches(self, port, peer):
        """Ping through the vif, and then through the tap."""
        answered = []
        for device in self.dom0.devices(port.mac):
            device.use("10.0.3.10")
            self.dom0.ovs.settle()
            answered.append(device.ping(peer.address) > 0)
            device.disuse()
        return answered


@pytest.fixture
def pool(ovs, plugin, xenbridge, tmp_path):
    ovs.fail_secure()
    pool = Pool(ovs)
    authority = certificates.Authority(tmp_path)
    with servers.https(pool.xapi, pool.here, authority) as options:
        plugin(**options)
        xenbridge.configure(ovsdb_connection=ovs.connection, **options)
        yield pool


def test_a_nic_from_plug_to_unplug(xenbridge, pool, ovs, router):
    port, vm = pool.define(1)
    done = xenbridge(
        *("--debug", "-v", "plug", "--port", port.id, "--mac", port.mac),
        *("--instance", port.instance.uuid, "--name", port.instance.name),
    )
    assert fake.PASSWORD not in done.stderr
    pool.xapi.start(vm, pool.here)
    ovs.bind(port.id, 3)
    assert pool.reaches(port, router) == [True, True]
    states = {row["part"]: row["state"] for row in xenbridge.json("status")}
    assert (states["xapi"], states["privsep"]) == ("ok", "unused")

    ovs.vsctl("del-br", port.bridge)
    found = [row["wanted"] for row in xenbridge.json("check", status=1)]
    assert "the running guest's devices" in found
    assert xenbridge.results("repair") == {port.id: "repaired"}
    assert pool.reaches(port, router) == [True, True]
    pool.xapi.shut_down(vm)
    pool.xapi.destroy_vif(*pool.xapi.vms[vm]["VIFs"])
    assert xenbridge.results("repair") == {port.id: "repaired"}
    pool.xapi.start(vm, pool.here)
    assert pool.reaches(port, router) == [True, True]

    assert xenbridge.results("unplug", "--all", status=1) == {
        port.id: "skipped"
    }
    assert pool.reaches(port, router) == [True, True]
    xenbridge("unplug", "--all", "--force")
    assert not (pool.xapi.networks or pool.xapi.vifs)
    assert ovs.bridges() == ["br-int"]


def test_adopt_takes_over_from_novas_xenapi_driver(
    xenbridge, pool, ovs, router
):
    direct, direct_vm = pool.define(1)
    pool.start_on("br-int", direct, direct_vm, "nicira-iface-id")

    patched, patched_vm = pool.define(2)
    pool.start_on("old2", patched, patched_vm, "nicira-iface-id")
    agent.add_patch_pair(
        ovs,
        ("old2", "pp1"),
        ("br-int", "pp2"),
        f"external_ids:iface-id={patched.id}",
    )

    hybrid, hybrid_vm = pool.define(3)
    pool.start_on("old3", hybrid, hybrid_vm, "neutron-port-id")
    guests.Device(f"vif{hybrid.id[:11]}", hybrid.mac).attach(ovs, "old3")
    guests.Device(f"qvo{hybrid.id[:11]}", hybrid.mac).attach(
        ovs, "br-int", {"iface-id": hybrid.id}
    )

    assert xenbridge.by_port("check", status=1).keys() == {direct.id}
    rows = xenbridge.by_port("adopt", status=1)

    assert rows[hybrid.id]["result"] == "skipped"
    assert "iptables" in rows[hybrid.id]["detail"]
    assert pool.bridge_of(hybrid_vm) == "old3"
    for port, vm in ((direct, direct_vm), (patched, patched_vm)):
        assert rows[port.id]["result"] == "adopted"
        assert pool.bridge_of(vm) == port.bridge
        ovs.bind(port.id, 3)
        assert pool.reaches(port, router) == [True, True]
    assert "pp2" not in ovs.ports("br-int")
    pool.xapi.reboot(direct_vm)
    assert pool.reaches(direct, router) == [True, True]
    assert xenbridge.json("check") == []


def test_gc_takes_xapis_word(xenbridge, pool, ovs):
    other = pool.xapi.add_host("other")
    (stopped, _), (arriving, arriving_vm), (deleted, deleted_vm) = (
        pool.define(number) for number in (1, 2, 3)
    )
    wiped = ports.port(4)
    for port in (stopped, arriving, deleted, wiped):
        port.plug()
    pool.xapi.dom0[other].add_bridge(arriving.bridge, "")
    pool.xapi.start(arriving_vm, other)
    pool.xapi.destroy_vm(deleted_vm)
    ovs.vsctl("del-br", wiped.bridge, "--", "del-port", f"xbu{wiped.id[:11]}")
    time.sleep(1)

    assert xenbridge.results("gc") == {}
    assert xenbridge.results("gc", "--min-age", 0, "--remove") == {
        deleted.id: "removed",
        wiped.id: "removed",
    }
    kept = {stopped.bridge, arriving.bridge}
    assert set(ovs.bridges()) == {"br-int", *kept}
    assert {n["bridge"] for n in pool.xapi.networks.values()} == kept


def test_repair_does_not_bring_back_what_nova_unplugs(xenbridge, pool, ovs):
    port, _ = pool.define(1)
    port.plug()
    ovs.vsctl("del-port", f"xbi{port.id[:11]}")
    pool.meanwhile(port.unplug)
    assert xenbridge.results("repair") == {port.id: "absent"}
    assert ovs.bridges() == ["br-int"]


def test_gc_spares_an_orphan_that_comes_into_use(xenbridge, pool, ovs):
    port = ports.port()
    port.plug()
    time.sleep(1)
    device = guests.Device("vif1.0", port.mac)
    pool.meanwhile(lambda: device.attach(ovs, port.bridge))
    results = xenbridge.results("gc", "--min-age", 0, "--remove", status=1)
    assert results == {port.id: "skipped"}
    assert device.name in ovs.ports(port.bridge)


@pytest.mark.parametrize("is_wired_here", [True, False])
def test_gc_spares_the_vif_of_a_vm_that_comes_before_its_turn(
    xenbridge, pool, ovs, is_wired_here
):
    port = ports.port(1)
    port.plug()
    if not is_wired_here:
        ovs.vsctl(
            "del-br", port.bridge, "--", "del-port", f"xbu{port.id[:11]}"
        )
    (network,) = pool.xapi.networks
    mark = f"xenbridge/1 port={port.id} vm={port.instance.uuid} mac={port.mac}"
    time.sleep(1.05)
    xapi_calls, last = pool.xapi.calls, 1 + is_wired_here
    xapi_calls.clear()

    def intercept(method, carry_out):
        result = carry_out()
        # The last call of the command's snapshot.
        if xapi_calls.count("network.get_all_records_where") == last:
            xapi_calls.append("network.get_all_records_where")
            _, vm = pool.define(1)
            pool.xapi.add_vif(vm, network, 0, port.mac, {"xenbridge": mark})
        return result

    pool.xapi.intercept = intercept
    gc = "gc", "--remove", "--min-age", 0
    assert xenbridge.results(*gc, status=1) == {port.id: "skipped"}
    assert len(pool.xapi.vifs) == 1


def test_adopt_keeps_what_nova_has_plugged_before_its_turn(
    xenbridge, pool, ovs
):
    port = ports.port(1, mtu=1450)
    ids = {"iface-id": port.id, "xen-vm-uuid": port.instance.uuid}
    guests.XenNic(1, port.mac, None).attach(ovs, "br-int", ids)
    pool.meanwhile(port.plug)
    assert xenbridge.results("adopt") == {port.id: "absent"}
    assert xenbridge.json("show", port.id)["mtu"] == 1450


def test_a_clone_is_kept_off_the_port(xenbridge, pool, ovs, router):
    xapi, (port, vm) = pool.xapi, pool.define(1)
    port.plug()
    ovs.bind(port.id, 3)
    halted = xapi.clone(vm, "halted")
    with daemon.Daemon(xenbridge) as running:
        running.await_log("which had a copy of its VIF")
    assert xapi.vms[halted]["VIFs"] == []

    clone = xapi.clone(vm, "running")
    (vif,) = xapi.vms[clone]["VIFs"]
    copied = types.SimpleNamespace(mac=xapi.vifs[vif]["MAC"])
    for each in (vm, clone):
        xapi.start(each, pool.here)
    assert pool.reaches(copied, router) == [True, True]
    assert xenbridge.results("repair") == {port.id: "repaired"}
    assert pool.reaches(copied, router) == [False, False]
    assert pool.reaches(port, router) == [True, True]
    assert xenbridge.json("check") == []


def test_br_int_that_fails_open_is_reported(xenbridge, pool, ovs):
    assert xenbridge.json("check") == []
    ovs.vsctl("emer-reset")
    (finding,) = xenbridge.json("check", status=1)
    assert (finding["subject"], finding["wanted"]) == (
        "bridge br-int",
        "fail mode secure",
    )
    parts = {row["part"]: row for row in xenbridge.json("status", status=1)}
    assert "restart neutron's agent" in parts["integration-bridge"]["detail"]


def test_a_vm_that_is_restored_onto_another_network_is_reported(
    xenbridge, pool
):
    xapi, (port, vm) = pool.xapi, pool.define(1)
    port.plug()
    restored = xapi.restore(vm, "restored")
    # Xen Orchestra takes any network if the VIF's own is gone.
    xapi.move_vif(xapi.vms[restored]["VIFs"][0], xapi.add_network("other0"))
    port.unplug()
    xapi.start(restored, pool.here)
    (finding,) = xenbridge.json("check", status=1)
    assert (finding["code"], finding["severity"]) == ("unfiltered", "error")
    assert "VM 'restored'" in finding["subject"]

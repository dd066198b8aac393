# SPDX-License-Identifier: Apache-2.0
import itertools
import time

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import ports
from tests.support.xapi.database import Refusal


def test_what_a_plug_stores(xapi, here, vm, quiet):
    port = ports.port(mtu=1450)
    here.plug(port)
    mark = f"xenbridge/1 port={port.id} vm={port.instance.uuid}"
    (network,), (vif,) = xapi.networks.values(), xapi.vifs.values()
    assert network["bridge"] == network["name_label"] == port.bridge
    assert (network["managed"], network["MTU"]) == (False, "1450")
    since = network["other_config"].pop("xenbridge-since")
    assert int(since) == pytest.approx(time.time(), abs=600)
    assert network["other_config"] == {
        "xenbridge": mark,
        "automatic": "false",
        "vswitch-controller-fail-mode": "standalone",
        "vswitch-disable-in-band": "true",
    }
    assert (vif["VM"], vif["device"], vif["MAC"]) == (vm, "0", port.mac)
    assert vif["other_config"] == {"xenbridge": f"{mark} mac={port.mac}"}
    assert not vif["currently_attached"]


def test_plugging_what_is_right_only_reads(xapi, here, running, port):
    xapi.calls.clear()
    here.plug(port)
    assert all(".get_" in method for method in xapi.calls)
    assert here.differences(port) == []


def test_a_new_mtu_reaches_the_network(xapi, here, running, port):
    here.plug(ports.port(mtu=9000))
    assert xapi.networks[xapi.network_of(port)]["MTU"] == "9000"


def test_a_running_vm_gets_its_nic_at_once(xapi, here, running, quiet):
    second = ports.port(2, vm=1)
    here.plug(second)
    assert xapi.is_connected(running, second)


def test_a_hot_plug_that_was_cut_short_is_finished(xapi, here, running, port):
    xapi.unplug_vif(*xapi.vifs)
    here.plug(port)
    assert xapi.is_connected(running, port)


def test_a_later_plug_finds_the_vm_that_was_missing(xapi, here, port, quiet):
    here.plug(port)
    assert xapi.network_of(port)
    assert (here.dom0.bridges, xapi.vifs) == ({port.bridge}, {})
    vm = xapi.add_instance(port)
    here.boot(vm, port)
    assert xapi.is_connected(vm, port)


def test_a_vm_on_another_member_is_left_alone(xapi, here, there, vm, port):
    xapi.start(vm, there.ref)
    here.plug(port)
    assert (here.dom0.bridges, xapi.vifs) == ({port.bridge}, {})
    xapi.migrate(vm, here.ref)
    here.plug(port)
    assert xapi.is_connected(vm, port)


def test_a_vm_cannot_start_on_an_unwired_member(xapi, here, there, vm, port):
    here.plug(port)
    with pytest.raises(Refusal, match="BRIDGE_NOT_AVAILABLE"):
        xapi.start(vm, there.ref)


def test_a_plug_after_resume_attaches_a_new_nic(xapi, here, running):
    second = ports.port(2, vm=1)
    xapi.suspend(running)
    here.plug(second)
    xapi.resume(running, here.ref)
    here.plug(second)
    assert xapi.is_connected(running, second)


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("key", ["", "neutron-port-id", "nicira-iface-id"])
def test_a_vif_on_another_network_is_moved(
    xapi, here, vm, port, key, is_running
):
    keys = {key: port.id} if key else {}
    vif = xapi.add_vif(vm, xapi.add_network(), 3, port.mac.upper(), keys)
    if is_running:
        xapi.start(vm, here.ref)
    here.plug(port)
    assert list(xapi.vifs) == [vif]
    assert xapi.nics(vm) == {3: port.bridge}
    assert "nicira-iface-id" not in xapi.vifs[vif]["other_config"]
    assert here.differences(port) == []


def test_another_port_with_the_same_address_keeps_its_vif(
    xapi, here, running, port
):
    second = ports.port(2, vm=1)
    second.vif.address = port.mac
    here.plug(second)
    assert xapi.nics(running) == {0: port.bridge, 1: second.bridge}


def test_a_new_address_waits_until_the_vm_has_stopped(
    xapi, here, running, port
):
    port.vif.address = "fa:16:3e:aa:bb:cc"
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="stop the VM"),
    ):
        here.plug(port)
    xapi.shut_down(running)
    here.boot(running, port)
    assert xapi.is_connected(running, port)
    assert xapi.nics(running) == {0: port.bridge}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_nic_order_survives_unplugging_them_all(xapi, here, vm, order):
    nics = [ports.port(number, vm=1) for number in range(4)]
    here.plug(*nics)
    here.unplug(nics.pop(1))
    before = xapi.nics(vm)
    assert sorted(before) == [0, 2, 3]
    here.unplug(*nics)
    here.configure()
    here.plug(*(nics[index] for index in order))
    assert xapi.nics(vm) == before


def test_a_vm_remembers_one_port_for_each_number(xapi, here, running):
    for number in range(2, 30):
        passing = ports.port(number, vm=1)
        here.plug(passing)
        here.unplug(passing)
    assert xapi.vms[running]["other_config"] == {
        "nova_uuid": passing.instance.uuid,
        "xenbridge-device-1": f"xenbridge/1 port={passing.id} "
        f"vm={passing.instance.uuid} mac={passing.mac}",
    }


def paused(xapi, vm):
    xapi.pause(vm)


def without_pv_drivers(xapi, vm):
    xapi.guests[vm].has_pv_drivers = False


def without_hotplug(xapi, vm):
    xapi.guests[vm].can_hotplug = False


def full(xapi, vm):
    xapi.most_vifs = 1


def protected_by_ha(xapi, vm):
    xapi.ha_enabled = True
    xapi.vms[vm]["ha_restart_priority"] = "restart"


def test_a_protected_vms_own_nic_is_not_moved(xapi, here, vm, port):
    xapi.add_vif(vm, xapi.add_network("lan"), 0, port.mac)
    protected_by_ha(xapi, vm)
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="ha-restart-priority"),
    ):
        here.plug(port)
    xapi.ha_enabled = False
    here.plug(port)
    assert xapi.nics(vm) == {0: port.bridge}


@pytest.mark.parametrize(
    ("handicap", "advice"),
    [
        (paused, "instance-00000001.*unpause the VM"),
        (without_pv_drivers, "instance-00000001.*loaded its PV drivers"),
        (without_hotplug, "instance-00000001.*stop the VM"),
        (full, "instance-00000001.*detach one of its NICs"),
        (protected_by_ha, "clear the VM's ha-restart-priority"),
    ],
)
def test_a_guest_that_cannot_hot_plug(
    xapi, here, running, handicap, advice, quiet
):
    handicap(xapi, running)
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.XenbridgeError, match=advice),
    ):
        here.plug(ports.port(2, vm=1))


@pytest.mark.parametrize("handicap", [paused, without_pv_drivers, full])
def test_such_a_guest_bears_a_replug(xapi, here, running, port, handicap):
    handicap(xapi, running)
    with xapi.unchanged():
        here.plug(port)


def test_xenapi_host_and_ovsdb_disagree(xapi, here, there, vm, port):
    xapi.start(vm, there.ref)
    here.configure(xenapi_host="there")
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="name the same host"),
    ):
        here.plug(port)


@pytest.mark.parametrize(
    ("mark", "text"),
    [
        ("", "is not ours"),
        ("xenbridge/1 port={twin}", "is that of port {twin}"),
        ("xenbridge/2 port={port}", "upgrade os-vif-xenbridge"),
    ],
)
def test_a_network_that_is_not_ours(xapi, here, vm, port, mark, text):
    ids = {"port": port.id, "twin": port.id[:-4] + "0000"}
    xapi.add_network(port.bridge, xenbridge=mark.format(**ids))
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match=text.format(**ids)),
    ):
        here.plug(port)


def test_a_port_serves_one_instance_at_a_time(xapi, here, running, port):
    reassigned = ports.port(vm=2)
    other = xapi.add_instance(reassigned)
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="instance-00000001"),
    ):
        here.plug(reassigned)
    here.unplug(port)
    here.boot(other, reassigned)
    assert xapi.is_connected(other, port)


def test_a_vifs_own_mtu_is_cleared_and_a_disabled_one_refused(
    xapi, here, vm, port
):
    here.plug(port)
    (vif,) = xapi.vifs.values()
    vif["other_config"]["mtu"] = "1400"
    here.boot(vm, port)
    assert [backend.mtu for backend in here.dom0.plugged.values()] == [1500]
    vif["locking_mode"] = "disabled"
    with pytest.raises(exceptions.ConflictError, match="locking-mode="):
        here.plug(port)


@pytest.mark.parametrize("name", ["a\u3000b", "a\uffffb", "👩\u200d💻 <&>"])
def test_any_name_finds_its_vm(xapi, here, port, name):
    vm = xapi.add_vm("renamed", port.instance.uuid)
    port.instance.name = name
    xapi.start(vm, here.ref)
    here.plug(port)
    assert xapi.is_connected(vm, port)

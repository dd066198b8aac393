# SPDX-License-Identifier: Apache-2.0
"""The fake has the traps that XAPI has, or the other tests prove little."""

import pytest
import XenAPI

from tests.support.xapi.database import Refusal


@pytest.fixture
def api(xapi, here):
    return xapi.session().xenapi


def refusal(method, *arguments):
    with pytest.raises(XenAPI.Failure) as info:
        method(*arguments)
    return info.value.details


def test_generic_errors(api, vm):
    assert refusal(api.VIF.plug, "x") == ["HANDLE_INVALID", "VIF", "x"]
    assert refusal(api.VM.get_by_uuid, "x") == ["UUID_INVALID", "VM", "x"]
    assert refusal(api.VM.fly) == ["MESSAGE_METHOD_UNKNOWN", "VM.fly"]
    assert refusal(api.VIF.plug)[0] == "MESSAGE_PARAMETER_COUNT_MISMATCH"
    assert refusal(api.network.create, {})[0] == "INTERNAL_ERROR"
    duplicate = refusal(api.VM.add_to_other_config, vm, "nova_uuid", "x")
    assert duplicate[0] == "MAP_DUPLICATE_KEY"


@pytest.mark.parametrize(
    ("bridge", "code"),
    [
        ("xenbr0", "INVALID_VALUE"),
        ("b" * 16, "INVALID_VALUE"),
        ("taken", "BRIDGE_NAME_EXISTS"),
    ],
)
def test_bridge_names(xapi, api, bridge, code):
    xapi.add_network("taken")
    record = {"bridge": bridge, "other_config": {}}
    assert refusal(api.network.create, record)[0] == code


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"device": "-1", "MAC": "x"}, "INVALID_DEVICE"),
        ({"MAC": "x"}, "MAC_INVALID"),
        ({"device": "00"}, "DEVICE_ALREADY_EXISTS"),
    ],
)
def test_vif_records(api, running, change, code):
    (record,) = api.VIF.get_all_records().values()
    assert refusal(api.VIF.create, record | change)[0] == code


def test_destroying_a_network_takes_detached_vifs_along(xapi, api, running):
    (network,), (vif,) = xapi.networks, xapi.vifs
    api.VM.snapshot(running, "kept")
    api.VM.suspend(running)
    assert refusal(api.network.destroy, network) == [
        "NETWORK_CONTAINS_VIF",
        vif,
    ]
    api.VM.hard_shutdown(running)
    api.network.destroy(network)
    assert api.VIF.get_all() == []


def test_a_paused_vms_vif_is_stuck(xapi, api, running):
    (vif,) = xapi.vifs
    assert refusal(api.VIF.plug, vif) == ["DEVICE_ALREADY_ATTACHED", vif]
    api.VM.pause(running)
    stuck = ["VM_BAD_POWER_STATE", running, "running", "paused"]
    assert refusal(api.VIF.unplug_force, vif) == stuck
    assert refusal(api.VIF.destroy, vif)[0] == "OPERATION_NOT_ALLOWED"


def test_a_managed_network_makes_its_bridge_and_pins_the_vm(
    xapi, here, there, vm
):
    xapi.add_vif(vm, xapi.add_network())
    xapi.start(vm, here.ref)
    assert here.dom0.bridges == {"xapi0"}
    with pytest.raises(Refusal, match="VM_REQUIRES_NETWORK"):
        xapi.migrate(vm, there.ref)
    xapi.shut_down(vm)
    assert here.dom0.bridges == set()


@pytest.mark.parametrize(
    ("query", "matches"),
    [
        ('field "name__label" = "instance-00000001"', 1),
        ('field "is_a_template" = "false"', 2),
        ('"instance-00000001" = field "name__label"', 1),
        ("true or true and false", 0),
        ("true or (true and false)", 2),
        ("not false or true", 0),
    ],
)
def test_queries(api, vm, query, matches):
    assert len(api.VM.get_all_records_where(query)) == matches


def test_bad_queries(api):
    where = api.VM.get_all_records_where
    assert refusal(where, 'field "name_label" = "a"')[0] == "INTERNAL_ERROR"
    assert refusal(where, r'field "uuid" = "a\"b"')[0] == "INVALID_VALUE"


def test_a_vm_record_is_as_large_as_a_real_one(xapi, api, vm):
    before = xapi.bytes_sent
    api.VM.get_record(vm)
    assert xapi.bytes_sent - before == pytest.approx(7383, rel=0.05)


def test_a_failure_in_dom0_is_not_taken_back(xapi, api, here, running):
    network = api.network.create({"managed": False, "other_config": {}})
    (old,) = xapi.vifs
    new = xapi.add_vif(running, network, 1)
    assert refusal(api.VIF.plug, new)[0] == "BRIDGE_NOT_AVAILABLE"
    assert api.VIF.get_currently_attached(new)
    assert refusal(api.VIF.move, old, network)[0] == "BRIDGE_NOT_AVAILABLE"
    assert api.VIF.get_network(old) == network


def test_a_reboot_leaves_a_detached_vif(xapi, api, running):
    api.VIF.unplug(*xapi.vifs)
    api.VM.hard_reboot(running)
    assert not api.VIF.get_currently_attached(*xapi.vifs)


def test_snapshots_and_clones(api, here, running):
    snapshot = api.VM.snapshot(running, "kept")
    assert refusal(api.VM.clone, running, "x")[0] == "VM_BAD_POWER_STATE"
    start = api.VM.start_on, snapshot, here.ref, False, False
    assert refusal(*start)[0] == "VM_IS_SNAPSHOT"
    assert api.VM.get_is_a_template(api.VM.clone(snapshot, "x"))
    api.VM.add_to_other_config(running, "later", "x")
    api.VM.revert(snapshot)
    assert "later" not in api.VM.get_other_config(running)
    assert refusal(api.VM.hard_shutdown, running)[0] == "VM_BAD_POWER_STATE"


def test_a_vms_operations(xapi, api, here, vm, port):
    here.plug(port)
    with xapi.starting(vm, here.ref):
        assert [*api.VM.get_current_operations(vm).values()] == ["start_on"]
    with xapi.shutting_down(vm):
        assert (
            refusal(api.VIF.unplug, *xapi.vifs)[0] == "OPERATION_NOT_ALLOWED"
        )


def test_unplugs_queue_and_a_cancel_takes_effect_later(xapi, api, running):
    xapi.guests[running].answers = False
    (vif,) = xapi.vifs
    first, second = api.Async.VIF.unplug(vif), api.Async.VIF.unplug(vif)
    api.task.destroy(first)
    api.task.cancel(first)
    assert api.VIF.get_current_operations(vif) == {first: "unplug"}
    assert api.task.get_status(first) == "pending"
    assert api.VIF.get_current_operations(vif) == {second: "unplug"}
    api.task.cancel(first)
    xapi.collect_tasks()
    assert api.task.get_status(first) == "cancelled"

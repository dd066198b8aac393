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

# SPDX-License-Identifier: Apache-2.0
"""Which VM gets the port."""

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import ports


def holders(xapi):
    return {vif["VM"] for vif in xapi.vifs.values()}


def test_nova_uuid_outranks_the_name(xapi, here, port):
    xapi.add_vm(port.instance.name)
    renamed = xapi.add_vm("web server", port.instance.uuid.upper())
    xapi.start(renamed, here.ref)
    here.plug(port)
    assert holders(xapi) == {renamed}


def test_a_renamed_vm_is_found_by_its_vif(xapi, here, vm, port):
    here.plug(port)
    xapi.vms[vm]["name_label"] = "web server"
    xapi.add_vm(port.instance.name)
    with xapi.unchanged():
        here.plug(port)


def test_an_instance_without_a_name_is_searched_for(xapi, here, vm, port):
    port.instance.name = ""
    here.plug(port)
    assert holders(xapi) == {vm}


def test_the_name_serves_when_no_vm_has_the_id(xapi, here, port):
    vm = xapi.add_vm(port.instance.name)
    here.plug(port)
    assert holders(xapi) == {vm}
    here.unplug(port)
    assert (xapi.vifs, xapi.networks) == ({}, {})


def test_the_instance_id_may_be_the_vms_own(xapi, here, port):
    vm = xapi.add_vm("web server")
    port.instance.uuid = xapi.vms[vm]["uuid"]
    here.plug(port)
    assert holders(xapi) == {vm}


def test_a_namesake_of_another_instance_is_passed_over(xapi, here, port):
    xapi.add_vm(port.instance.name, ports.port(2).instance.uuid)
    here.plug(port)
    assert holders(xapi) == set()


@pytest.mark.parametrize(
    "flag", ["is_a_snapshot", "is_a_template", "is_control_domain"]
)
def test_only_a_guest_counts(xapi, here, port, flag):
    xapi.add_instance(port, **{flag: True})
    here.plug(port)
    assert holders(xapi) == set()


@pytest.mark.parametrize("name", ['a" or true or "', "a\\", "<é> & (b)"])
def test_a_name_stays_text(xapi, here, port, name):
    xapi.add_vm("a")
    vm = xapi.add_vm(name)
    port.instance.name = name
    here.plug(port)
    assert holders(xapi) == {vm}


def test_two_vms_that_pass_for_the_instance_are_named(xapi, here, vm, port):
    rival = xapi.vms[xapi.add_instance(port)]["uuid"]
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match=f"{rival}.*rename"),
    ):
        here.plug(port)


def test_a_rescue_vm_gets_the_nics_in_the_same_order(xapi, here, vm, port):
    second = ports.port(2, vm=1)
    here.plug(port, second)
    rescuer = xapi.add_instance(port, "-rescue")
    here.boot(rescuer, second, port)
    assert xapi.nics(rescuer) == {0: port.bridge, 1: second.bridge}
    assert xapi.nics(vm) == xapi.nics(rescuer)
    with xapi.unchanged():
        here.plug(port, second)
    here.unplug(port, second)
    assert (xapi.vifs, xapi.networks) == ({}, {})


def test_a_resize_that_is_confirmed(xapi, here, there, running, port):
    xapi.shut_down(running)
    xapi.vms[running]["name_label"] += "-orig"
    resized = xapi.add_instance(port)
    there.boot(resized, port)
    xapi.destroy_vm(running)
    here.unplug(port)
    assert xapi.is_connected(resized, port)
    assert here.dom0.bridges == set()


def test_a_resize_that_is_reverted(xapi, here, there, running, port):
    xapi.shut_down(running)
    xapi.vms[running]["name_label"] += "-orig"
    resized = xapi.add_instance(port)
    there.boot(resized, port)
    xapi.shut_down(resized)
    there.unplug(port)
    assert holders(xapi) == {running}
    xapi.destroy_vm(resized)
    xapi.vms[running]["name_label"] = port.instance.name
    here.boot(running, port)
    assert xapi.is_connected(running, port)


def test_the_vm_kept_by_a_resize_gets_no_new_vif(xapi, here, port):
    xapi.add_instance(port, "-orig")
    here.plug(port)
    assert holders(xapi) == set()

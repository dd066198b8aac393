# SPDX-License-Identifier: Apache-2.0
"""XAPI copies a VIF with its VM. The copy must not get the port."""

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.testing import ports
from tests.support.xapi.fake import PASSWORD


@pytest.fixture(params=["nova_uuid", "uuid"])
def vm(request, xapi, here, port):
    """The port's VM, plugged and halted."""
    if request.param == "uuid":
        vm = xapi.add_vm(port.instance.name)
        port.instance.uuid = xapi.vms[vm]["uuid"]
    else:
        vm = xapi.add_instance(port)
    here.plug(port)
    return vm


@pytest.fixture
def as_vm_admin(xapi, here):
    xapi.users["nova"] = PASSWORD, "vm-admin"
    here.configure(xenapi_username="nova")


def guests_on(xapi, member, port):
    return {
        xapi.vifs[vif]["VM"]
        for vif, backend in member.dom0.plugged.items()
        if backend.bridge == port.bridge
    }


@pytest.mark.parametrize("how", ["clone", "restore"])
def test_a_halted_copy_loses_the_vif(xapi, here, vm, port, how):
    copy = getattr(xapi, how)(vm, "copy")
    assert [d.code for d in here.differences(port)] == [Code.SECOND_VM]
    here.boot(vm, port)
    xapi.start(copy, here.ref)
    assert guests_on(xapi, here, port) == {vm}
    assert here.differences(port) == []


@pytest.mark.parametrize("how", ["clone", "restore"])
@pytest.mark.parametrize("role", ["root", "vm-admin"])
def test_a_running_copy_is_cut_off(request, xapi, here, vm, port, how, role):
    copy = getattr(xapi, how)(vm, "copy")
    if role == "vm-admin":
        request.getfixturevalue("as_vm_admin")
    else:
        xapi.guests[copy].has_pv_drivers = False
    for each in (copy, vm):
        xapi.start(each, here.ref)
    here.plug(port)
    assert guests_on(xapi, here, port) == {vm}
    assert here.differences(port) == []


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("has_its_address", [False, True])
def test_another_vm_loses_a_nic_on_the_ports_network(
    xapi, here, vm, port, is_running, has_its_address
):
    other, changed_ports = xapi.add_vm("other"), here.host.xapi_events()
    xapi.start(vm, here.ref)
    changed_ports(1)
    xapi.add_vif(other, xapi.network_of(port), 0, port.mac * has_its_address)
    if is_running:
        xapi.start(other, here.ref)
    assert changed_ports(5) == {port.id}
    assert [d.code for d in here.differences(port)] == [Code.SECOND_VM]

    here.plug(port)
    if not is_running:
        xapi.start(other, here.ref)
    assert guests_on(xapi, here, port) == {vm}
    assert here.differences(port) == []


def test_a_copy_that_a_vm_admin_cannot_cut_off_is_named(
    xapi, here, vm, port, as_vm_admin
):
    copy = xapi.clone(vm, "copy")
    xapi.guests[copy].has_pv_drivers = False
    for each in (copy, vm):
        xapi.start(each, here.ref)
    (vif,) = xapi.vms[copy]["VIFs"]
    remedy = f"'copy'.*uuid={xapi.vifs[vif]['uuid']} locking-mode=disabled"
    with pytest.raises(exceptions.ConflictError, match=remedy):
        here.plug(port)
    xapi.set_locking_mode(vif, "disabled")
    here.plug(port)
    assert guests_on(xapi, here, port) == {vm}


@pytest.mark.parametrize("name", ["copy", "instance-00000001"])
def test_a_clone_is_never_taken_for_the_instance(xapi, here, vm, port, name):
    clone, second = xapi.clone(vm, name), ports.port(2, vm=1)
    second.instance.uuid = port.instance.uuid
    xapi.vms[vm]["name_label"] = "renamed"
    here.boot(vm, port)
    xapi.start(clone, here.ref)
    here.plug(port, second)
    assert xapi.nics(vm) == {0: port.bridge, 1: second.bridge}
    assert xapi.nics(clone) == {}


def test_a_clone_gets_its_own_port_as_the_first_nic(xapi, here, vm, port):
    clone, own = xapi.clone(vm, "copy"), ports.port(2)
    own.instance.uuid = xapi.vms[clone]["uuid"]
    here.plug(port, own)
    assert (xapi.nics(vm), xapi.nics(clone)) == (
        {0: port.bridge},
        {0: own.bridge},
    )


def test_a_reverted_vm_keeps_its_own_port(xapi, here, vm, port):
    xapi.revert(xapi.snapshot(vm, "kept"))
    with xapi.unchanged():
        here.plug(port)
    xapi.start(vm, here.ref)
    assert xapi.is_connected(vm, port)


def test_a_revert_does_not_take_back_a_port_that_was_given_away(
    xapi, here, there, vm, port
):
    snapshot, given = xapi.snapshot(vm, "kept"), ports.port(vm=2)
    here.unplug(port)
    other = xapi.add_instance(given)
    here.boot(other, given)
    xapi.revert(snapshot)
    xapi.start(vm, here.ref)

    # As the daemon of a member that still has the old wiring would.
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="instance-00000002"),
    ):
        there.plug(port)
    here.plug(given)
    assert guests_on(xapi, here, port) == {other}
    here.unplug(given)
    assert xapi.nics(other) == {}

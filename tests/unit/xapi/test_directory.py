# SPDX-License-Identifier: Apache-2.0
"""Whose port it is, for a member that has lost its wiring or never had it."""

from os_vif_xenbridge.testing import ports


def test_every_member_finds_the_guest(here, there, running, port):
    instance = port.instance.uuid, port.instance.name
    for member in here, there:
        assert member.host.pool().guest_of(port.id) == instance
    assert here.host.pool().guest_of(ports.port(2).id) is None


def test_a_copy_is_not_the_guest(xapi, here, port):
    vm = xapi.add_vm("web1")
    port.instance.uuid = xapi.vms[vm]["uuid"]
    here.plug(port)
    for copy in (xapi.snapshot, xapi.clone, xapi.restore):
        copy(vm, "copy")
    assert here.host.pool().guest_of(port.id).name == "web1"


def test_two_vms_with_equal_claims_are_in_doubt(xapi, here, vm, port):
    here.plug(port)
    xapi.restore(vm, "copy")
    assert here.host.pool().guest_of(port.id) is None


def test_a_name_must_be_that_of_one_guest(xapi, here):
    vm = xapi.add_vm('a "b"')
    xapi.snapshot(vm, 'a "b"')
    found = here.host.pool().guest_called('a "b"')
    assert found.instance_id == xapi.vms[vm]["uuid"]
    xapi.add_vm('a "b"')
    assert here.host.pool().guest_called('a "b"') is None

# SPDX-License-Identifier: Apache-2.0
"""The pool changes between two calls of one plug or unplug."""

from concurrent import futures
import contextlib

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import ports
from tests.support.xapi.database import Refusal


@pytest.mark.parametrize("method", ["network.create", "VIF.create"])
def test_another_member_plugs_the_port_first(
    xapi, here, there, vm, port, method
):
    xapi.before(method, lambda: there.plug(port))
    here.plug(port)
    assert (len(xapi.networks), xapi.nics(vm)) == (1, {0: port.bridge})


def test_another_member_drops_the_empty_network(xapi, here, there, vm, port):
    xapi.before("VIF.create", lambda: there.unplug(port))
    here.plug(port)
    assert xapi.nics(vm) == {0: port.bridge}


def test_the_vm_starts(xapi, here, vm, port):
    xapi.before("VIF.create", lambda: xapi.start(vm, here.ref))
    here.plug(port)
    assert xapi.is_connected(vm, port)


def test_the_vm_stops(xapi, here, vm, port):
    xapi.start(vm, here.ref)
    xapi.before("VIF.plug", lambda: xapi.shut_down(vm))
    here.plug(port)
    assert xapi.nics(vm) == {0: port.bridge}


def test_a_plug_waits_for_a_shutdown_only_if_it_has_work(
    xapi, here, running, port
):
    second = ports.port(2, vm=1)
    xapi.hold(xapi.shutting_down(running), calls=25)
    here.plug(port)
    assert xapi.is_connected(running, port)
    here.plug(second)
    assert xapi.nics(running) == {0: port.bridge, 1: second.bridge}


def test_a_plug_waits_for_a_migration_with_storage(xapi, here, running, port):
    second = ports.port(2, vm=1)
    here.configure(timeout=1)
    with (
        xapi.sending(running),
        xapi.unchanged(),
        pytest.raises(exceptions.TimedOutError, match="instance-00000001"),
    ):
        here.plug(second)
    here.plug(second)
    assert xapi.is_connected(running, second)


def test_the_vm_vanishes(xapi, here, vm, port):
    xapi.before("VIF.create", lambda: xapi.destroy_vm(vm))
    here.plug(port)
    assert (here.dom0.bridges, xapi.vifs) == ({port.bridge}, {})


@pytest.mark.parametrize(
    "method", ["VM.get_all_records_where", "Async.VIF.unplug"]
)
def test_the_vm_vanishes_during_an_unplug(xapi, here, running, port, method):
    def vanish():
        xapi.shut_down(running)
        xapi.destroy_vm(running)

    xapi.before(method, vanish)
    here.unplug(port)
    assert (here.dom0.bridges, xapi.networks) == (set(), {})


def test_a_plug_that_always_loses_gives_up(xapi, here, vm, port):
    def lose(method, carry_out):
        if method == "VIF.create":
            raise Refusal("DEVICE_ALREADY_EXISTS", "0")
        return carry_out()

    xapi.intercept = lose
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="keeps changing"),
    ):
        here.plug(port)


def test_sixteen_nics_of_one_vm_at_once(xapi, here, vm):
    xapi.start(vm, here.ref)
    nics = [ports.port(number, vm=1) for number in range(16)]
    with futures.ThreadPoolExecutor(16) as threads:
        list(threads.map(here.plug, nics))
    assert sorted(xapi.nics(vm)) == list(range(16))
    assert all(xapi.is_connected(vm, nic) for nic in nics)


@pytest.mark.parametrize("first_call", ["host.get_by_uuid", "VIF.create"])
def test_a_plug_waits_for_a_start_that_has_read_the_vifs(
    xapi, here, vm, port, first_call
):
    start, reads = contextlib.ExitStack(), []

    def intercept(method, carry_out):
        if method == first_call and not reads:
            start.enter_context(xapi.starting(vm, here.ref))
            reads.append(method)
        elif reads and method == "VM.get_all_records_where":
            reads.append(method)
            if len(reads) == 4:
                start.close()
        return carry_out()

    xapi.intercept = intercept
    here.plug(port)
    assert xapi.is_connected(vm, port)


def test_a_start_that_outlasts_the_timeout_is_named(xapi, here, vm, port):
    here.configure(timeout=0.5)
    with (
        xapi.starting(vm, here.ref),
        pytest.raises(exceptions.TimedOutError, match="is still starting"),
    ):
        here.plug(port)


@pytest.mark.parametrize(
    "first_call", ["host.get_by_uuid", "VM.add_to_other_config"]
)
def test_an_unplug_waits_for_a_start_and_leaves_no_nic(
    xapi, here, vm, port, first_call
):
    here.plug(port)
    start, reads = contextlib.ExitStack(), []

    def intercept(method, carry_out):
        if method == first_call and not reads:
            start.enter_context(xapi.starting(vm, here.ref))
            reads.append(method)
        elif reads and method == "VM.get_all_records_where":
            reads.append(method)
            if len(reads) == 4:
                start.close()
        return carry_out()

    xapi.intercept = intercept
    here.unplug(port)
    assert xapi.vms[vm]["power_state"] == "Running"
    assert (xapi.vifs, here.dom0.plugged) == ({}, {})


def test_an_unplug_that_cannot_wait_for_a_start_keeps_the_nic(
    xapi, here, vm, port
):
    here.plug(port)
    here.configure(timeout=0.5)
    with (
        xapi.starting(vm, here.ref),
        pytest.raises(exceptions.TimedOutError, match="is still starting"),
    ):
        here.unplug(port)
    assert xapi.is_connected(vm, port)

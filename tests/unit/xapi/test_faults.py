# SPDX-License-Identifier: Apache-2.0
"""Each kind of fault at each XAPI call, and then a plug or an unplug."""

import contextlib
import itertools

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import ports
from tests.support.xapi.database import Refusal


def halted(xapi, member, vm, port):
    return member.plug


def hot_plug(xapi, member, vm, port):
    xapi.start(vm, member.ref)
    return member.plug


def move(xapi, member, vm, port):
    keys = {"nicira-iface-id": port.id}
    xapi.add_vif(vm, xapi.add_network(), 0, port.mac, keys)
    return hot_plug(xapi, member, vm, port)


def new_mtu(xapi, member, vm, port):
    member.boot(vm, ports.port(mtu=1400))
    return member.plug


def hot_unplug(xapi, member, vm, port):
    member.boot(vm, port)
    return member.unplug


def forced_unplug(xapi, member, vm, port):
    xapi.guests[vm].releases_nics = False
    return hot_unplug(xapi, member, vm, port)


PLUGS = [halted, hot_plug, move, new_mtu]
SCENES = [*PLUGS, hot_unplug, forced_unplug]


def refused(xapi, carry_out):
    raise Refusal("HOST_OFFLINE", xapi.coordinator)


def reply_lost(xapi, carry_out):
    carry_out()
    raise TimeoutError


def outage(xapi, carry_out):
    """Also keeps the plug from being undone, as a crash would."""
    xapi.intercept = lambda method, _: refused(xapi, None)
    reply_lost(xapi, carry_out)


def heard_twice(xapi, carry_out):
    with contextlib.suppress(Refusal):
        carry_out()
    return carry_out()


def restart(xapi, carry_out):
    xapi.sessions.clear()
    return carry_out()


@pytest.fixture
def at_each_call(new_pool, port):
    """Play a scene once for each of its calls, with the fault at that one."""

    def play(scene, fault):
        for position in itertools.count():
            xapi = new_pool()
            member, vm = xapi.add_member("here"), xapi.add_instance(port)
            operation = scene(xapi, member, vm, port)
            before, error = xapi.state(), None
            member.configure()
            with xapi.failing_at(position, fault) as struck:
                try:
                    operation(port)
                except exceptions.XenbridgeError as raised:
                    error = raised
            if not struck:
                assert error is None
                assert position > 5
                return
            yield xapi, member, vm, error, before

    return play


def assert_plugged(xapi, member, vm, port):
    assert member.differences(port) == []
    assert xapi.nics(vm) == {0: port.bridge}
    if xapi.vms[vm]["power_state"] == "Halted":
        xapi.start(vm, member.ref)
    assert xapi.is_connected(vm, port)


def assert_unplugged(xapi, member, port):
    assert xapi.network_of(port) is None
    assert port.bridge not in member.dom0.bridges


@pytest.mark.parametrize("fault", [refused, reply_lost])
@pytest.mark.parametrize("scene", PLUGS)
def test_a_failed_plug_is_undone(at_each_call, scene, fault):
    for xapi, _, _, error, before in at_each_call(scene, fault):
        assert "XAPI" in str(error)
        assert xapi.state() == before


@pytest.mark.parametrize("fault", [refused, reply_lost, outage])
@pytest.mark.parametrize("scene", SCENES)
def test_the_next_plug_converges(at_each_call, scene, fault, port):
    for xapi, member, vm, *_ in at_each_call(scene, fault):
        member.plug(port)
        assert_plugged(xapi, member, vm, port)


@pytest.mark.parametrize("fault", [refused, reply_lost, outage])
@pytest.mark.parametrize("scene", SCENES)
def test_the_next_unplug_converges(at_each_call, scene, fault, port):
    for xapi, member, *_ in at_each_call(scene, fault):
        member.unplug(port)
        assert_unplugged(xapi, member, port)


@pytest.mark.parametrize("fault", [heard_twice, restart])
@pytest.mark.parametrize("scene", SCENES)
def test_faults_that_fail_nothing(at_each_call, scene, fault, port):
    for xapi, member, vm, error, _ in at_each_call(scene, fault):
        assert error is None
        if scene in PLUGS:
            assert_plugged(xapi, member, vm, port)
        else:
            assert_unplugged(xapi, member, port)


def test_a_hot_plug_that_fails_in_dom0_is_undone(xapi, here, running):
    def fail(*arguments):
        raise Refusal("INTERNAL_ERROR", "the hotplug script failed")

    here.dom0.plug = fail
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.UnavailableError, match="hotplug script"),
    ):
        here.plug(ports.port(2, vm=1))


def test_a_move_that_fails_in_dom0_is_undone(xapi, here, vm, port):
    def fail(*arguments):
        raise Refusal("INTERNAL_ERROR", "the hotplug script failed")

    move(xapi, here, vm, port)
    here.dom0.move = fail
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.UnavailableError, match="hotplug script"),
    ):
        here.plug(port)

# SPDX-License-Identifier: Apache-2.0
"""A failure costs a running guest nothing, and leaves nothing behind."""

from concurrent import futures
import contextlib
import itertools
import os
import sys

import pytest

from os_vif_xenbridge import exceptions, host, vifs
from os_vif_xenbridge.backend import Part
from os_vif_xenbridge.testing import loading, ports


@pytest.fixture
def make_host(ovs):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            contextlib.closing(
                host.Host(
                    loading.settings(
                        ovsdb_connection=ovs.connection, **options
                    )
                )
            )
        )


def plug(here, port):
    here.plug(vifs.wiring_for(port.vif, port.instance, here.settings))


@pytest.mark.parametrize("link_type", ["patch", "veth"])
def test_many_plugs_that_run_out_of_time_are_all_undone(
    ovs, make_host, link_type
):
    here = make_host(timeout=60, link_type=link_type)
    here.probe(Part.LINUX)
    here.settings = loading.settings(timeout=0.4, link_type=link_type)
    before = ovs.configuration(), set(os.listdir("/sys/class/net"))

    with ovs.vswitchd.frozen(), futures.ThreadPoolExecutor(30) as pool:
        calls = [pool.submit(plug, here, ports.port(n)) for n in range(30)]
        errors = {type(call.exception()) for call in calls}
        here.close()
    assert errors == {exceptions.TimedOutError}
    ovs.await_vswitchd()
    assert (ovs.configuration(), set(os.listdir("/sys/class/net"))) == before


class FailingLast:
    """Stands in for XAPI, which is plugged after Open vSwitch."""

    def holds(self, wiring):
        return True

    def plug(self, wiring, call):
        raise exceptions.UnavailableError("no")

    def close(self):
        pass


def test_a_failed_move_to_another_bridge_returns_the_guest_to_its_own(
    make_host, port, running, router, ovs
):
    here = make_host()
    here.backends[Part.XAPI] = FailingLast()
    with pytest.raises(exceptions.UnavailableError):
        plug(here, ports.port(bridge="tbr-0a1b2c3d-4"))
    ovs.settle()
    assert running.ping(router.address) == 3


class Raising(FailingLast):
    """Raises in its plug, or in a step that runs once all have plugged."""

    def __init__(self, error, is_at_finish):
        self._error, self._is_at_finish = error, is_at_finish

    def plug(self, wiring, call):
        def fail(deadline=None):
            raise self._error

        call.undo.append(fail)
        if self._is_at_finish:
            call.finish.append(fail)
        else:
            fail()


@pytest.mark.parametrize("is_at_finish", [False, True])
@pytest.mark.parametrize("error", [KeyError, OSError, MemoryError])
def test_any_error_in_any_step_is_undone(
    make_host, unchanged, error, is_at_finish
):
    here = make_host()
    plug(here, ports.port(2, "hybrid"))
    here.backends[Part.XAPI] = Raising(error, is_at_finish)
    for kind in ("ovs", "hybrid"):
        with unchanged(), pytest.raises(error):
            plug(here, ports.port(1, kind))


@contextlib.contextmanager
def interrupted_at(position):
    """Strike where Python acts on a signal: as a call begins or returns."""
    moments = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_code.co_filename.endswith(("database.py", "host.py"))
        if (
            event in ("call", "c_return")
            and is_ours
            and next(moments) == position
        ):
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def test_an_interrupt_at_any_moment_holds_up_no_later_call(
    make_host, port, running, router
):
    here = make_host(timeout=10)
    plug(here, port)
    for position in itertools.count():
        with contextlib.suppress(KeyboardInterrupt):
            with interrupted_at(position):
                plug(here, port)
            break
        plug(here, port)
    assert position > 30
    assert running.ping(router.address) == 3

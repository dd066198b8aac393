# SPDX-License-Identifier: Apache-2.0
"""XAPI goes down at each call in turn, with real wiring at stake."""

import itertools

import os_vif.exception
import pytest


def go_down(xapi, carry_out):
    """Do the work, but never answer again: not even the undoing is heard."""

    def hang_up(*request):
        raise ConnectionResetError

    xapi.intercept = hang_up
    carry_out()
    hang_up()


@pytest.mark.parametrize("then", ["plug", "unplug"])
@pytest.mark.parametrize("failing", ["plug", "unplug"])
def test_the_next_call_converges(xapi, here, vm, port, router, failing, then):
    def assert_after(verb):
        getattr(here, verb)(port)
        if verb == "plug":
            assert here.working(port, router) == ["vif1.0"]
            assert (len(xapi.vifs), len(xapi.networks)) == (1, 1)
        else:
            assert here.is_bare()
            assert (xapi.vifs, xapi.networks) == ({}, {})

    xapi.start(vm, here.ref)
    methods = set()
    for position in itertools.count():
        (here.unplug if failing == "plug" else here.plug)(port)
        with xapi.failing_at(position, go_down) as struck:
            try:
                getattr(here, failing)(port)
            except os_vif.exception.ExceptionBase as error:
                # A task that cannot be destroyed fails nothing by itself.
                named = struck[0], "VM.", "VIF.destroy"
                assert str(error).partition(" for ")[2].startswith(named)
            else:
                assert not struck
                break
        methods.update(struck)
        assert_after(then)
    assert methods & {f"VIF.{failing}", f"Async.VIF.{failing}"}

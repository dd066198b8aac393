# SPDX-License-Identifier: Apache-2.0
"""Fixtures for every suite that runs in the sandbox."""

import contextlib
import gc
import logging
import threading

import pytest

from os_vif_xenbridge.testing import loading, openvswitch, sandbox

pytest.register_assert_rewrite("tests.support", "tests.neutron.migration")


@pytest.fixture
def network():
    """An empty network namespace, with its own /sys and /run."""
    with sandbox.fresh_network():
        yield


@pytest.fixture
def ovs(network):
    """A private Open vSwitch with br-int."""
    with openvswitch.OpenVSwitch() as switch:
        switch.add_integration_bridge()
        yield switch


@pytest.fixture
def load_plugin():
    """Load the plugin again with exactly the given options."""
    with contextlib.ExitStack() as stack:

        def load(**options):
            stack.close()
            stack.enter_context(loading.loaded_plugin(**options))

        yield load
    # These outlive their plugin for a moment, and log into the next test.
    gc.collect()
    for thread in threading.enumerate():
        if (
            thread.name in ("xenbridge-undo", "xenbridge-reconciler")
            and thread.is_alive()
        ):
            thread.join(10)


@pytest.fixture
def plugin(ovs, load_plugin):
    """Load the plugin for `ovs`. Call it to load it with other options."""

    def load(**options):
        load_plugin(**{"ovsdb_connection": ovs.connection, **options})

    load()
    return load


@pytest.fixture
def quiet(request, caplog):
    """Fail a test that logs a warning or worse."""
    yield
    records = caplog.get_records("call")
    # Through the proxy, the plugin cannot find the sockets of ovs-vswitchd.
    has_proxy = "proxy" in request.fixturenames
    assert [
        r.getMessage()
        for r in records
        if r.levelno >= logging.WARNING
        and not (has_proxy and "was not announced" in r.getMessage())
    ] == []

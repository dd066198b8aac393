# SPDX-License-Identifier: Apache-2.0
"""One process at a time changes a port."""

import contextlib
import os
import socket
import time

import pytest

from os_vif_xenbridge import exceptions, host
from os_vif_xenbridge.testing import loading, ports
from tests.support import processes


def test_another_process_waits_for_that_port_alone(ovs, port):
    holder = host.Host(loading.settings(ovsdb_connection=ovs.connection))
    with processes.Worker.for_ovs(ovs) as worker:
        with holder.locked(port.id):
            worker.call("plug", [2])
            worker.start("plug", [1])
            time.sleep(1)
            assert port.bridge not in ovs.bridges()
        assert worker.errors() == []
    assert {port.bridge, ports.port(2).bridge} < {*ovs.bridges()}


@contextlib.contextmanager
def held_by(uid, port):
    with socket.socket(socket.AF_UNIX) as lock:
        lock.bind(f"\0xenbridge/port/{port.id}")
        os.seteuid(uid)
        try:
            lock.listen()
        finally:
            os.seteuid(0)
        yield


def test_the_wait_ends_with_the_timeout(plugin, port, fails):
    plugin(timeout=1)
    with held_by(0, port), fails(exceptions.TimedOutError, "still running"):
        port.plug()


@pytest.mark.parametrize("verb", ["plug", "unplug"])
def test_another_user_cannot_block_a_port(ovs, plugin, port, verb):
    if verb == "unplug":
        port.plug()
    plugin(timeout=4)
    with held_by(65534, port):
        getattr(port, verb)()
    assert (port.bridge in ovs.bridges()) is (verb == "plug")

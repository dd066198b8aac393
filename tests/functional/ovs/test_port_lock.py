# SPDX-License-Identifier: Apache-2.0
"""One process at a time changes a port."""

import contextlib
import os
import socket
import time

import pytest

from os_vif_xenbridge import exceptions, host
from os_vif_xenbridge.testing import loading, ports
from tests.support import command, processes

NOVA = 64060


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


def test_root_does_not_ignore_novas_lock(ovs, port, tmp_path):
    port.plug()
    xenbridge = command.Command(tmp_path / "nova.conf")
    xenbridge.configure(ovsdb_connection=ovs.connection, timeout=2)
    os.chown(xenbridge.config_file, NOVA, NOVA)
    with held_by(NOVA, port):
        done = xenbridge.attempt("unplug", port.id)
    holder = f"process {os.getpid()} of user {NOVA}"
    assert (done.returncode, holder in done.stdout + done.stderr) == (1, True)
    assert port.bridge in ovs.bridges()


@pytest.mark.parametrize("verb", ["plug", "unplug"])
def test_another_user_cannot_block_a_port(ovs, plugin, port, verb):
    if verb == "unplug":
        port.plug()
    plugin(timeout=4)
    with held_by(65534, port):
        getattr(port, verb)()
    assert (port.bridge in ovs.bridges()) is (verb == "plug")

# SPDX-License-Identifier: Apache-2.0
"""Ways for a service to fail, each for the length of a `with` block.

The userspace datapath forwards nothing while ovs-vswitchd is stopped or has
no database, so those outages excuse the bystander's loss.
"""

import contextlib
import os
import signal
import threading

from os_vif_xenbridge.testing import privsep


@contextlib.contextmanager
def _stalling_the_datapath(stage):
    with stage.watcher.excusing_loss():
        yield
        stage.ovs.await_vswitchd()


@contextlib.contextmanager
def ovsdb_server_restarted(stage):
    with _stalling_the_datapath(stage), stage.ovs.server.dead():
        yield


def ovsdb_server_frozen(stage):
    return stage.ovs.server.frozen()


@contextlib.contextmanager
def ovsdb_server_cut_off(stage):
    stage.proxy.cut_off = True
    try:
        yield
    finally:
        stage.proxy.cut_off = False
        stage.proxy.hang_up()


@contextlib.contextmanager
def vswitchd_restarted(stage):
    with _stalling_the_datapath(stage), stage.ovs.vswitchd.dead():
        yield
    stage.ovs.drop_dead_vlan()


@contextlib.contextmanager
def vswitchd_frozen(stage):
    with _stalling_the_datapath(stage), stage.ovs.vswitchd.frozen():
        yield


@contextlib.contextmanager
def vswitchd_cut_off(stage):
    server, remote = stage.ovs.server, f"p{stage.ovs.connection}"
    with _stalling_the_datapath(stage):
        server.appctl("ovsdb-server/remove-remote", remote)
        try:
            yield
        finally:
            server.appctl("ovsdb-server/add-remote", remote)


@contextlib.contextmanager
def helper_killed(stage):
    _signal(privsep.helpers(), signal.SIGKILL)
    yield


@contextlib.contextmanager
def helper_frozen(stage):
    helpers = privsep.helpers()
    _signal(helpers, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(helpers, signal.SIGCONT)


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def xapi_cut_off(stage):
    """Each request is carried out, but none is answered."""
    over = threading.Event()

    def swallow(method, carry_out):
        carry_out()
        over.wait()
        raise ConnectionResetError

    usual, stage.xapi.intercept = stage.xapi.intercept, swallow
    try:
        yield
    finally:
        stage.xapi.intercept = usual
        over.set()

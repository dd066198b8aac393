# SPDX-License-Identifier: Apache-2.0
"""Bugs 1617447, 1962608, 1793499 and 1807949: many calls at once."""

from concurrent import futures
import contextlib
import os
import threading

import os_vif.exception
import pytest

from os_vif_xenbridge.testing import commands, ports
from tests.support import processes


def all_at_once(calls):
    with futures.ThreadPoolExecutor(len(calls)) as pool:
        return [f.exception() for f in [pool.submit(call) for call in calls]]


def assert_wired(ovs, numbers):
    live = {
        row["external_ids"].get("iface-id")
        for row in ovs.rows("Interface")
        if row["ofport"] not in ([], -1)
    }
    assert live - {None} == {ports.port(number).id for number in numbers}
    assert len(ovs.bridges()) == len(set(numbers)) + 1


@pytest.mark.parametrize("threads", ["native", "eventlet"])
def test_fifty_calls_at_once(ovs, threads, unchanged):
    numbers = [*range(25)] * 2
    with unchanged(), processes.Worker.for_ovs(ovs, threads) as worker:
        worker.call("plug", numbers)
        assert_wired(ovs, numbers)
        worker.call("unplug", numbers)


def test_two_processes_on_the_same_ports(ovs, unchanged):
    first, second = (processes.Worker.for_ovs(ovs) for _ in range(2))
    with unchanged(), first, second:
        for verb in ("plug", "unplug") * 2:
            first.start(verb, range(8))
            second.start(verb, range(4, 12))
            assert first.errors() + second.errors() == []
            assert_wired(ovs, range(12) if verb == "plug" else [])


def test_waiting_calls_share_a_transaction_and_a_bad_one_fails_alone(
    ovs, proxy
):
    good = [ports.port(number) for number in range(20)]
    # Only ovsdb-server can see this clash: a bond's member has the name.
    rejected = ports.port(30)
    ovs.vsctl("add-bond", "br-int", "bond", f"xbu{rejected.id[:11]}", "other")
    refused = ports.port(31, bridge="br-absent")

    assert all_at_once([port.plug for port in good]) == [None] * 20
    assert proxy.transactions < 10
    assert all_at_once([port.unplug for port in good]) == [None] * 20

    errors = all_at_once([p.plug for p in (*good, rejected, refused)])
    assert errors[:20] == [None] * 20
    assert "rejected the change" in str(errors[20])
    assert "br-absent" in str(errors[21])
    assert_wired(ovs, range(20))


def test_descriptors_and_threads_do_not_pile_up(ovs, plugin, proxy, port):
    def usage():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    def at_most(limit):
        return lambda: all(a <= b for a, b in zip(usage(), limit, strict=True))

    port.unplug()
    limit = usage()
    for _ in range(10):
        port.plug()
        proxy.hang_up()
        port.unplug()
    plugin(ovsdb_connection="tcp:127.0.0.1:9", timeout=0.1)
    for _ in range(10):
        with contextlib.suppress(os_vif.exception.PlugException):
            port.plug()
    commands.wait_until(at_most(limit), "descriptors and threads to close")
    assert ovs.bridges() == ["br-int"]

# SPDX-License-Identifier: Apache-2.0
"""Callers share transactions, but not each other's failures."""

from concurrent import futures
import contextlib
import threading
import time

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.ovs.ovsdb import database, jobs
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import Port
from os_vif_xenbridge.testing import commands, loading


class Killed(BaseException):
    """Like eventlet's Timeout, or Ctrl-C."""


class Caller:
    """Adds one port to br-int, and can be held while it leads."""

    def __init__(self, name, planned_as=None):
        self.name = name
        self.is_leading, self.may_go = threading.Event(), threading.Event()
        self.may_go.set()
        self.dies = False
        self._row = Port(name=planned_as or name, bridge="br-int")
        self.job = jobs.Converge(self._prepare)

    def _prepare(self, snapshot):
        self.is_leading.set()
        self.may_go.wait()
        if self.dies:
            raise Killed
        return self._plan

    def _plan(self, snapshot):
        plan = Plan()
        if snapshot.port(self.name) is None:
            plan.add(self._row)
        return plan


@pytest.fixture
def queue(proxy):
    """Queue callers behind a leader, which waits until `may_go` is set."""
    shared = database.Database(
        loading.settings(ovsdb_connection=proxy.connection)
    )

    def queue(leader, *followers):
        leader[0].may_go.clear()
        calls = []
        for caller, seconds in (leader, *followers):
            deadline = Deadline.after(seconds)
            calls.append(pool.submit(shared.run, caller.job, deadline))
            assert leader[0].is_leading.wait(30)
            commands.wait_until(lambda c=caller: c.job.obstacle, "the call")
        return calls

    with contextlib.closing(shared), futures.ThreadPoolExecutor(16) as pool:
        yield queue


def callers(count):
    return [(Caller(f"port{n}"), 60) for n in range(count)]


def test_waiting_callers_share_one_transaction(ovs, proxy, queue):
    (leader, _), *_ = everyone = callers(9)
    calls = queue(*everyone)
    leader.may_go.set()
    assert [call.result() for call in calls] == [None] * 9
    assert len(ovs.ports("br-int")) == 9
    assert proxy.transactions == 2


def test_a_rejected_change_fails_only_its_own_caller(ovs, queue):
    # The server refuses a second row with the name of the local port.
    bad = Caller("bad", planned_as="br-int")
    (leader, _), *_ = everyone = callers(5)
    *calls, bad_call = queue(*everyone, (bad, 60))
    leader.may_go.set()
    with pytest.raises(exceptions.UnavailableError, match="rejected"):
        bad_call.result()
    assert [call.result() for call in calls] == [None] * 5
    assert ovs.ports("br-int") == [f"port{n}" for n in range(5)]


def test_a_caller_past_its_deadline_is_not_committed_later(ovs, queue):
    (leader, _), patient = everyone = callers(2)
    *calls, late = queue(*everyone, (Caller("late"), 0.2))
    with pytest.raises(exceptions.TimedOutError):
        late.result(timeout=30)
    leader.may_go.set()
    assert [call.result() for call in calls] == [None, None]
    assert ovs.ports("br-int") == [leader.name, patient[0].name]


def test_the_others_go_on_when_the_leader_runs_out_of_time(ovs, queue):
    leader = Caller("leader")
    with ovs.vswitchd.frozen():
        first, *calls = queue((leader, 1), *callers(3))
        time.sleep(1)
        leader.may_go.set()
        with pytest.raises(exceptions.TimedOutError):
            first.result(timeout=30)
    assert [call.result() for call in calls] == [None] * 3
    assert {"port0", "port1", "port2"} <= {*ovs.ports("br-int")}


def test_the_others_go_on_when_the_leader_dies(ovs, queue):
    leader = Caller("leader")
    first, *calls = queue((leader, 60), *callers(3))
    leader.dies = True
    leader.may_go.set()
    assert isinstance(first.exception(), Killed)
    assert [call.result() for call in calls] == [None] * 3
    assert ovs.ports("br-int") == ["port0", "port1", "port2"]

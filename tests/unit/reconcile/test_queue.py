# SPDX-License-Identifier: Apache-2.0
"""The queue, the back-off, and the threads that must not die."""

import errno
import threading

import pytest

from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.queue import Backoff, Queue
from os_vif_xenbridge.testing import commands


def taken(queue):
    return list(iter(lambda: queue.take(0), None))


def test_a_key_waits_once_and_has_one_worker():
    queue = Queue(routine_limit=8)
    for key in "aab":
        queue.add(key)
    assert taken(queue) == ["a", "b"]
    queue.add("a")
    assert taken(queue) == []
    queue.done("a")
    assert taken(queue) == ["a"]


def test_a_start_goes_first_and_finds_a_free_worker():
    queue = Queue(routine_limit=1)
    for key in "abc":
        queue.add(key)
    queue.add("c", urgent=True)
    assert taken(queue) == ["c", "a"]
    queue.add("d", urgent=True)
    assert taken(queue) == ["d"]
    assert queue.backlog()[0] == 1


def test_the_earlier_time_wins():
    queue = Queue(routine_limit=8)
    for key, after in (("a", 900), ("b", 900), ("b", 0.01), ("b", 800)):
        queue.add(key, after)
    assert (queue.take(60), queue.take(0)) == ("b", None)


def test_each_repeat_waits_longer_until_a_quiet_time(monkeypatch):
    backoff = Backoff(max_pause=1)
    monkeypatch.setattr("time.monotonic", lambda: 0)
    assert [backoff.count("a") for _ in range(4)] == [0.25, 0.5, 1, 1]
    assert (backoff.remaining("a"), backoff.remaining("b")) == (1, 0)
    monkeypatch.setattr("time.monotonic", lambda: 60)
    assert backoff.count("a") == 0.25


class Failing(threads.Task):
    purpose = "read"

    def __init__(self, *errors):
        self.errors, self.has_worked = list(errors), threading.Event()
        self.may_end = threading.Event()

    def step(self):
        if self.errors:
            raise self.errors.pop()
        self.has_worked.set()
        self.may_end.wait(60)


@pytest.fixture
def running():
    made = threads.Threads()
    yield made
    made.stopped.set()


def test_a_failed_step_is_logged_once_and_repeated(running, caplog):
    task = Failing(*[OSError(errno.EMFILE, "Too many open files")] * 2)
    running.start("test", task)
    assert task.has_worked.wait(60)
    assert caplog.messages == ["Cannot read: [Errno 24] Too many open files"]
    assert running.trouble(60) == ""
    assert "xenbridge-test is stuck" in running.trouble(0)

    running.stopped.set()
    task.may_end.set()
    commands.wait_until(lambda: "has died" in running.trouble(60), "its end")

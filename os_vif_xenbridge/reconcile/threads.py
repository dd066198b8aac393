# SPDX-License-Identifier: Apache-2.0
"""Run the sources and the workers, and keep them running."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
import logging
import threading
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.reconcile.queue import Backoff

LOG = logging.getLogger(__name__)

_MAX_PAUSE = 5.0


class FailureLog:
    """Logs a failure once, however often it repeats."""

    def __init__(self) -> None:
        self._logged: dict[Hashable, str] = {}

    def failed(self, key: Hashable, what: str, error: Exception) -> None:
        if self._logged.get(key) != str(error):
            self._logged[key] = str(error)
            is_bug = not isinstance(
                error, (exceptions.XenbridgeError, OSError)
            )
            # Not the error itself, whose traceback would keep a host open.
            LOG.warning("%s: %s", what, str(error), exc_info=is_bug)

    def has(self, key: Hashable) -> bool:
        return key in self._logged

    def succeeded(self, key: Hashable) -> None:
        self._logged.pop(key, None)


class Task:
    """Work that repeats for ever. Each step must end within a few seconds."""

    purpose: str
    """Completes "Cannot …"."""

    def step(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Release what `step` has opened. It is called after a failure too."""


class Threads:
    """Repeats tasks until it is stopped. A failed step is tried again."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._failures = FailureLog()
        self._backoff = Backoff(_MAX_PAUSE)
        self._last_turns: dict[threading.Thread, float] = {}

    def start(
        self, name: str, *tasks: Task, at_end: Callable[[], None] | None = None
    ) -> None:
        """Run the tasks in turn, in one new thread."""
        thread = threading.Thread(
            target=self._run,
            args=(tasks, at_end),
            name=f"xenbridge-{name}",
            daemon=True,
        )
        thread.start()
        self._last_turns.setdefault(thread, time.monotonic())

    def trouble(self, max_seconds: float) -> str:
        """Name a thread that has died, or whose step has taken too long."""
        for thread, last_turn in list(self._last_turns.items()):
            seconds = time.monotonic() - last_turn
            if not thread.is_alive():
                return f"its thread {thread.name} has died"
            if seconds > max_seconds:
                return f"its thread {thread.name} is stuck for {seconds:.0f} s"
        return ""

    def _run(
        self, tasks: Sequence[Task], at_end: Callable[[], None] | None
    ) -> None:
        while not self.stopped.is_set():
            self._last_turns[threading.current_thread()] = time.monotonic()
            # The first task sets the pace, by waiting for its events.
            if pause := self._backoff.remaining(tasks[0]):
                self.stopped.wait(min(pause, 0.25))
            for task in tasks:
                if not self._backoff.remaining(task):
                    self._step(task)
        for task in tasks:
            task.close()
        if at_end:
            at_end()

    def _step(self, task: Task) -> None:
        try:
            task.step()
            self._failures.succeeded(task)
        except Exception as error:
            if not self.stopped.is_set():
                self._failures.failed(task, f"Cannot {task.purpose}", error)
            self._backoff.count(task)
            task.close()

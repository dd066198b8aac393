# SPDX-License-Identifier: Apache-2.0
"""The one queue of work, and the pauses before a repeat."""

from __future__ import annotations

from collections.abc import Hashable
import math
import threading
import time
from typing import NamedTuple

ALL_PORTS = "all ports"
"""The key of a full pass. Any other key is a port id."""

_FIRST_PAUSE = 0.25
_SECONDS_TO_FORGET = 10.0


class _Item(NamedTuple):
    is_routine: bool
    due_at: float


class Queue:
    """Holds each key once, and gives it to one worker at a time.

    A key that is added while a worker has it is given out again afterwards.

    :param routine_limit: the most workers that do routine work at once. The
        others stay free for urgent work, which also goes first.
    """

    def __init__(self, routine_limit: int) -> None:
        self._routine_limit = routine_limit
        self._changed = threading.Condition()
        self._waiting: dict[str, _Item] = {}
        self._in_work: dict[str, _Item] = {}

    def add(self, key: str, after: float = 0, urgent: bool = False) -> None:
        item = _Item(not urgent, time.monotonic() + after)
        with self._changed:
            self._waiting[key] = min(item, self._waiting.get(key, item))
            self._changed.notify()

    def take(self, seconds: float) -> str | None:
        """Wait for a key that is due. Pass it to `done` afterwards."""
        give_up_at = time.monotonic() + seconds
        with self._changed:
            while True:
                now = time.monotonic()
                key, due_at = self._next(now)
                if key is not None and due_at <= now:
                    self._in_work[key] = self._waiting.pop(key)
                    # Another worker must now watch the next key's time.
                    self._changed.notify()
                    return key
                if now >= give_up_at:
                    self._changed.notify(key is not None and seconds > 0)
                    return None
                self._changed.wait(min(due_at, give_up_at) - now)

    def done(self, key: str) -> None:
        with self._changed:
            del self._in_work[key]
            self._changed.notify()

    def keys(self) -> list[str]:
        """Return those that a worker has, and those that are due."""
        now = time.monotonic()
        with self._changed:
            due = (
                k for k, item in self._waiting.items() if item.due_at <= now
            )
            return [*self._in_work, *due]

    def backlog(self) -> tuple[int, float]:
        """Return how many keys are due, and the age of the oldest."""
        now = time.monotonic()
        with self._changed:
            ages = [now - item.due_at for item in self._waiting.values()]
        return sum(age >= 0 for age in ages), max([0, *ages])

    def _next(self, now: float) -> tuple[str | None, float]:
        """Return the key that should go first, and when it is due."""
        routine = sum(item.is_routine for item in self._in_work.values())
        ranks = (
            (
                item.due_at > now,
                item.is_routine and item.due_at <= now,
                item.due_at,
                key,
            )
            for key, item in self._waiting.items()
            if key not in self._in_work
            and not (item.is_routine and routine >= self._routine_limit)
        )
        *_, due_at, key = min(ranks, default=(math.inf, None))
        return key, due_at


class Backoff:
    """Doubles the pause before each repeat. A quiet time resets it."""

    def __init__(self, max_pause: float) -> None:
        self._max_pause = max_pause
        self._lock = threading.Lock()
        self._tries: dict[Hashable, tuple[float, float]] = {}
        """The time of the last try, and the pause after it."""

    def remaining(self, key: Hashable = None) -> float:
        when, pause = self._tries.get(key, (0, 0))
        return max(when + pause - time.monotonic(), 0) if pause else 0

    def count(self, key: Hashable = None) -> float:
        """Count a try, and return the pause before the next."""
        now = time.monotonic()
        with self._lock:
            self._tries = {
                each: (when, pause)
                for each, (when, pause) in self._tries.items()
                if now < when + 2 * pause + _SECONDS_TO_FORGET
            }
            _, last = self._tries.get(key, (now, 0))
            pause = min(2 * last or _FIRST_PAUSE, self._max_pause)
            self._tries[key] = now, pause
        return pause

    def clear(self) -> None:
        with self._lock:
            self._tries = {}

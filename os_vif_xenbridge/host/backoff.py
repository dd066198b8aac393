# SPDX-License-Identifier: Apache-2.0
"""Wait longer and longer before doing the same repair again."""

from __future__ import annotations

from collections.abc import Hashable
import time

_FIRST_PAUSE = 10.0
_MAX_PAUSE = 600.0


class Backoff:
    """Limits a repair that fails, or that something else keeps undoing."""

    def __init__(self) -> None:
        self._tries: dict[Hashable, tuple[float, float]] = {}
        """The time of the last try, and the pause after it."""

    def allows(self, repair: Hashable) -> bool:
        """Return True if the repair may run now, and count that as a try."""
        now = time.monotonic()
        self._tries = {
            key: (when, pause)
            for key, (when, pause) in self._tries.items()
            if now < when + pause + _MAX_PAUSE
        }
        when, pause = self._tries.get(repair, (now, 0))
        if now < when + pause:
            return False
        self._tries[repair] = now, min(2 * pause or _FIRST_PAUSE, _MAX_PAUSE)
        return True

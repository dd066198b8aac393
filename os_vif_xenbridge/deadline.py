# SPDX-License-Identifier: Apache-2.0
"""One time limit, shared by every step of a call."""

from __future__ import annotations

from collections.abc import Iterator
import dataclasses
import time

_FIRST_PAUSE = 0.02
_UNDO_SHARE = 0.2
_UNDO_MAX_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class Deadline:
    at: float
    """The moment to give up, on the clock of `time.monotonic`."""

    @classmethod
    def after(cls, seconds: float) -> Deadline:
        return cls(time.monotonic() + seconds)

    def remaining(self) -> float:
        return max(0.0, self.at - time.monotonic())

    def expired(self) -> bool:
        return time.monotonic() >= self.at

    def polling(self, max_pause: float = 0.25) -> Iterator[None]:
        """Yield at once, then after growing pauses while time is left."""
        pause = _FIRST_PAUSE
        yield
        while self.remaining() > 2 * pause:
            time.sleep(pause)
            yield
            pause = min(2 * pause, max_pause)

    def with_time_to_undo(self) -> Deadline:
        """Return this deadline, extended if needed to allow an undo."""
        return Deadline(max(self.at, time.monotonic() + _UNDO_MAX_SECONDS))

    def leaving_time_to_undo(self) -> Deadline:
        """Return an earlier deadline, so that a failure can be undone."""
        spare = min(self.remaining() * _UNDO_SHARE, _UNDO_MAX_SECONDS)
        return Deadline(self.at - spare)

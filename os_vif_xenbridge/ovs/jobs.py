# SPDX-License-Identifier: Apache-2.0
"""What callers ask of the database, as steps that never block.

`database.Database` shows each job one fresh view after another, and commits
the changes that it returns, until the job says that it is finished.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from os_vif_xenbridge import backend
from os_vif_xenbridge.ovs import plans, records

T = TypeVar("T")

_VSWITCHD_BEHIND = (
    "ovs-vswitchd has not applied the database's latest change: is it running?"
)


class Job(abc.ABC):
    def __init__(self) -> None:
        self.finished = False
        self.error: Exception | None = None
        self.obstacle = ""
        """Why it is unfinished, for the error if time runs out."""
        self.written: list[records.Change] = []
        """What it did commit, or may have."""
        self.alone = False
        """It was in a transaction that failed, perhaps through its fault."""

    @abc.abstractmethod
    def advance(self, view: records.View) -> Sequence[records.Change] | None:
        """Return changes to commit, or None to commit nothing."""

    def sent(self, changes: Sequence[records.Change]) -> None:
        self.written += changes

    def rejected(self, changes: Sequence[records.Change]) -> None:
        del self.written[len(self.written) - len(changes) :]
        self.alone = True

    def fail(self, error: Exception) -> None:
        self.error = error
        self.finished = True


class Read(Job, Generic[T]):
    result: T

    def __init__(self, query: Callable[[records.View], T]) -> None:
        super().__init__()
        self._query = query

    def advance(self, view: records.View) -> None:
        self.result = self._query(view)
        self.finished = True


class _Confirmed(Job):
    """A job that waits for ovs-vswitchd to act on what it has seen."""

    def __init__(self) -> None:
        super().__init__()
        self._awaited: int | None = None

    def sent(self, changes: Sequence[records.Change]) -> None:
        super().sent(changes)
        self._awaited = None

    def _vswitchd_is_behind(self, view: records.View) -> bool:
        if self._awaited is None:
            self._awaited = view.next_cfg
        # The counters start again if the database is replaced.
        behind = view.cur_cfg < min(self._awaited, view.next_cfg)
        if behind:
            self.obstacle = _VSWITCHD_BEHIND
        return behind


class Converge(_Confirmed):
    """Carry out plans until one finds that all is as wanted, and works."""

    def __init__(self, planner: Callable[[records.View], plans.Plan]) -> None:
        super().__init__()
        self._planner = planner
        self._refused_before = False

    def advance(self, view: records.View) -> Sequence[records.Change] | None:
        behind = self._vswitchd_is_behind(view)
        if behind and self.written:
            return None
        plan = self._planner(view)
        refusals = [found for found in plan.differences if found.remedy]
        if self._refused_before:
            backend.require_mendable(refusals)
        self._refused_before = bool(refusals)
        if refusals:
            # Look twice. The kernel is read later than the rows, and may
            # show a device that another process's plug has only just made.
            self.obstacle = str(refusals[0])
            return None
        if plan.changes:
            self.obstacle = str(plan.differences[0])
            return plan.changes
        if plan.differences and not behind:
            self.obstacle = str(plan.differences[0])
        self.finished = not (plan.differences or behind)
        return None


class Revert(_Confirmed):
    """Commit one list of changes.

    It waits for ovs-vswitchd only if that was keeping up beforehand, since
    its silence may be the very failure that is being undone.
    """

    def __init__(
        self, changes: Callable[[records.View], list[records.Change]]
    ) -> None:
        super().__init__()
        self._changes = changes
        self._worth_waiting = False

    def advance(self, view: records.View) -> Sequence[records.Change] | None:
        if changes := self._changes(view):
            self._worth_waiting = view.cur_cfg >= view.next_cfg
            return changes
        self.finished = not (
            self._worth_waiting and self._vswitchd_is_behind(view)
        )
        return None


class Probe(_Confirmed):
    """Have ovs-vswitchd show that it is alive, without changing a row."""

    def __init__(self) -> None:
        super().__init__()
        self._asked = False

    def sent(self, changes: Sequence[records.Change]) -> None:
        super().sent(changes)
        self._asked = True

    def rejected(self, changes: Sequence[records.Change]) -> None:
        super().rejected(changes)
        self._asked = False

    def advance(self, view: records.View) -> Sequence[records.Change] | None:
        if not self._asked:
            return ()
        self.finished = not self._vswitchd_is_behind(view)
        return None

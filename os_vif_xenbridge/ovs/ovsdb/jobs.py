# SPDX-License-Identifier: Apache-2.0
"""The requests to the database, as steps that never block.

`database.Database` gives each job one fresh snapshot after another, and
commits the changes that it returns, until the job is finished.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from os_vif_xenbridge.model import differences
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, RowChange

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
        self.written: list[RowChange] = []
        """The changes that it committed, or may have committed."""
        self.before_sending: Callable[[str], None] = lambda change: None
        """Called with each change, in words."""
        self.needs_server = False
        """Fail at once if ovsdb-server is not running, instead of waiting."""
        self.alone = False
        """It was in a failed transaction, so it must not share the next."""

    def prepare(self, snapshot: OvsSnapshot) -> None:  # noqa: B027
        """Do any I/O that `advance` needs. No lock is held meanwhile."""

    @abc.abstractmethod
    def advance(self, snapshot: OvsSnapshot) -> Sequence[RowChange] | None:
        """Return changes to commit, or None to commit nothing."""

    def sent(self, changes: Sequence[RowChange]) -> None:
        for change in changes:
            self.before_sending(str(change))
        self.written += changes

    def rejected(self, changes: Sequence[RowChange]) -> None:
        del self.written[len(self.written) - len(changes) :]
        self.alone = True

    def fail(self, error: Exception) -> None:
        self.error = error
        self.finished = True


class Read(Job, Generic[T]):
    result: T

    def __init__(self, query: Callable[[OvsSnapshot], T]) -> None:
        super().__init__()
        self._query = query

    def prepare(self, snapshot: OvsSnapshot) -> None:
        self.result = self._query(snapshot)

    def advance(self, snapshot: OvsSnapshot) -> None:
        self.finished = True


class Await(Job):
    def __init__(self, condition: Callable[[OvsSnapshot], bool]) -> None:
        super().__init__()
        self._condition = condition

    def advance(self, snapshot: OvsSnapshot) -> None:
        self.finished = self._condition(snapshot)


class _Confirmed(Job):
    """A job that waits for ovs-vswitchd to act on what it has seen."""

    def __init__(self) -> None:
        super().__init__()
        self._awaited: int | None = None

    def sent(self, changes: Sequence[RowChange]) -> None:
        super().sent(changes)
        self._awaited = None

    def _vswitchd_is_behind(self, snapshot: OvsSnapshot) -> bool:
        if self._awaited is None:
            self._awaited = snapshot.next_cfg
        # The counters start again if the database is replaced.
        behind = snapshot.cur_cfg < min(self._awaited, snapshot.next_cfg)
        if behind:
            self.obstacle = _VSWITCHD_BEHIND
        return behind


class _Planned(_Confirmed):
    """A job that follows plans.

    :param prepare: makes the planner for one snapshot, and may do I/O.
    """

    _planner: Callable[[OvsSnapshot], Plan]

    def __init__(
        self, prepare: Callable[[OvsSnapshot], Callable[[OvsSnapshot], Plan]]
    ) -> None:
        super().__init__()
        self._prepare = prepare

    def prepare(self, snapshot: OvsSnapshot) -> None:
        self._planner = self._prepare(snapshot)


class Converge(_Planned):
    """Apply plans until one finds no difference."""

    _refused_before = False

    def advance(self, snapshot: OvsSnapshot) -> Sequence[RowChange] | None:
        behind = self._vswitchd_is_behind(snapshot)
        if behind and self.written:
            return None
        plan = self._planner(snapshot)
        refusals = [
            found for found in plan.differences if not found.is_repairable
        ]
        if self._refused_before:
            differences.require_repairable(refusals)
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


class Revert(_Planned):
    """Commit the changes that undo a plug.

    It waits for ovs-vswitchd only if that was up to date before, because a
    stuck ovs-vswitchd may be the reason for the undo.
    """

    _worth_waiting = False

    def advance(self, snapshot: OvsSnapshot) -> Sequence[RowChange] | None:
        if self._worth_waiting and self._vswitchd_is_behind(snapshot):
            return None
        if changes := self._planner(snapshot).changes:
            self._worth_waiting = snapshot.cur_cfg >= snapshot.next_cfg
            return changes
        self.finished = True
        return None


class Write(_Planned):
    """Apply plans until none has changes. Do not wait for ovs-vswitchd."""

    def advance(self, snapshot: OvsSnapshot) -> Sequence[RowChange] | None:
        changes = self._planner(snapshot).changes
        self.finished = not changes
        return changes or None


class Probe(_Confirmed):
    """Check that ovs-vswitchd is alive, without changing a row."""

    def __init__(self) -> None:
        super().__init__()
        self._asked = False

    def sent(self, changes: Sequence[RowChange]) -> None:
        super().sent(changes)
        self._asked = True

    def rejected(self, changes: Sequence[RowChange]) -> None:
        super().rejected(changes)
        self._asked = False

    def advance(self, snapshot: OvsSnapshot) -> Sequence[RowChange] | None:
        if not self._asked:
            return ()
        self.finished = not self._vswitchd_is_behind(snapshot)
        return None

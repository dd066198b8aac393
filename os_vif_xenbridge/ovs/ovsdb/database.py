# SPDX-License-Identifier: Apache-2.0
"""Run many callers' jobs over one connection, in shared transactions.

A reconfiguration costs ovs-vswitchd much the same for one port as for
thirty. So callers take turns to lead, and the leader works on every job that
is waiting. A lone caller leads at once, in its own thread.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import logging
import threading
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model.snapshot import OvsChanges
from os_vif_xenbridge.ovs.ovsdb import channel, jobs, replica, transactions
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, RowChange

LOG = logging.getLogger(__name__)

_RECONNECT_PAUSE = 0.1
# While ovs-vswitchd is busy, new jobs gather for the next transaction.
_WAIT_FOR_VSWITCHD = 0.25
_WAIT_FOR_OTHERS = 0.02
# In a burst, each finished caller soon returns with another job. This pause
# for each of them lets those jobs join the next transaction.
_WAIT_FOR_RETURN = 0.0004
# Giving up on a request costs the connection, and then a full reload.
_MIN_TIME_FOR_A_ROUND = 0.25
# Over TCP, ovsdb-server drops a client that ignores a probe for 5 s.
_IDLE_LIMIT = 5.0

_Batch = list[tuple[jobs.Job, Sequence[RowChange]]]


class Database:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Always entered directly: the condition's own entry is Python code,
        # in which an interrupt could leave the lock held.
        self._lock = threading.RLock()
        self._turn = threading.Condition(self._lock)
        self._jobs: list[jobs.Job] = []
        self._leader: object | None = None
        self.has_connected = False
        # Only the leader touches these.
        self._replica: replica.Replica | None = None
        self._stalled: set[jobs.Job] = set()
        self._stalled_at = 0
        self._is_lost = False
        self._has_missed_changes = False
        self._idle_too_long = Deadline.after(0)
        self._gathered = Deadline.after(0)

    def run(self, job: jobs.Job, deadline: Deadline) -> None:
        """Return once the job is finished, or raise."""
        job.obstacle = (
            f"ovsdb-server at {self._settings.ovsdb_connection} does not "
            "answer"
        )
        try:
            with self._lock:
                self._jobs.append(job)
            if self._await_turn(job, deadline):
                self._lead(job, deadline)
            self._leave(job)
        except BaseException:
            # Not "finally": an interrupt may arrive during the first call.
            self._leave(job)
            raise
        if job.error:
            raise job.error
        if not job.finished:
            raise exceptions.TimedOutError(f"timed out: {job.obstacle}")

    def changes(self) -> OvsChanges:
        """Return what has changed since the last call. It never waits.

        A long-lived caller must ask every few seconds, since that also answers
        the server's probes.
        """
        caller = object()
        with self._lock:
            if self._leader:
                return OvsChanges()
            self._leader = caller
        try:
            return self._read_changes()
        finally:
            self._leave(caller)

    def close(self) -> None:
        with self._lock:
            self._turn.wait_for(lambda: self._leader is None)
            self._disconnect()

    def _await_turn(self, job: jobs.Job, deadline: Deadline) -> bool:
        """Wait until the job ends or nobody leads. Return True if we lead."""
        with self._lock:
            self._turn.wait_for(
                lambda: job.finished or self._leader is None,
                deadline.remaining(),
            )
            if job.finished or self._leader:
                return False
            self._leader = job
            return True

    def _leave(self, caller: object) -> None:
        with self._lock:
            self._jobs = [job for job in self._jobs if job is not caller]
            if self._leader is caller:
                self._leader = None
            if self._leader is None:
                self._turn.notify_all()

    def _lead(self, job: jobs.Job, deadline: Deadline) -> None:
        try:
            while not (job.finished or deadline.expired()):
                self._try_round(deadline)
        except BaseException:
            # The IDL may have been left half way through an update.
            self._disconnect()
            raise

    def _try_round(self, deadline: Deadline) -> None:
        was_connected = self._replica is not None
        try:
            self._round(deadline)
        except channel.ConnectionLostError as error:
            self._lose_connection(error)
            with self._lock:
                for job in self._jobs:
                    job.obstacle = str(error)
                    if job.needs_server and _is_stopped(error):
                        job.fail(_not_running(error))
                self._turn.notify_all()
            if not was_connected:
                time.sleep(min(_RECONNECT_PAUSE, deadline.remaining()))

    def _round(self, deadline: Deadline) -> None:
        copy = self._connected(deadline)
        if self._wait_for_updates(copy, deadline):
            # The updates may finish these. Newer jobs get the next round.
            waiting, self._stalled = list(self._stalled), set()
            self._work_on(waiting, copy, deadline)
            returning = sum(job.finished for job in waiting)
            self._gathered = Deadline.after((returning - 1) * _WAIT_FOR_RETURN)
            return
        if pause := min(self._gathered.remaining(), deadline.remaining()):
            time.sleep(pause)
        with self._lock:
            waiting = list(self._jobs)
        # A job must not see a snapshot that is older than the job. This also
        # keeps a transaction away from a frozen server, which would commit it
        # when it resumes, long after we reported failure.
        copy.channel.deadline = _with_time_for_a_round(deadline)
        copy.catch_up()
        self._idle_too_long = Deadline.after(_IDLE_LIMIT)
        self._stalled, self._stalled_at = set(waiting), copy.change_seqno
        self._work_on(waiting, copy, deadline)
        self._stalled = {job for job in self._stalled if not job.finished}

    def _work_on(
        self,
        waiting: list[jobs.Job],
        copy: replica.Replica,
        deadline: Deadline,
    ) -> None:
        for job in waiting:
            if not job.finished:
                with _failing(job):
                    job.prepare(copy)
        with self._lock:
            batch = self._advance(waiting, copy)
            self._turn.notify_all()
        if batch:
            copy.channel.deadline = _with_time_for_a_round(deadline)
            self._commit(batch, copy)

    def _wait_for_updates(
        self, copy: replica.Replica, deadline: Deadline
    ) -> bool:
        """Wait briefly for what the last round's jobs are waiting for."""
        started = time.monotonic()
        while self._stalled:
            if copy.cur_cfg < copy.next_cfg:
                patience = _WAIT_FOR_VSWITCHD
            elif copy.change_seqno == self._stalled_at:
                patience = _WAIT_FOR_OTHERS
            else:
                return True
            left = min(started + patience, deadline.at) - time.monotonic()
            if left <= 0:
                break
            copy.listen(left)
        return False

    def _advance(
        self, waiting: list[jobs.Job], snapshot: OvsSnapshot
    ) -> _Batch:
        batch: _Batch = []
        claimed: set[str] = set()
        for job in waiting:
            if job.finished or job not in self._jobs:
                continue
            changes = None
            with _failing(job):
                changes = job.advance(snapshot)
            if changes is None:
                continue
            labels = {change.record.label for change in changes}
            if batch and (job.alone or batch[0][0].alone or labels & claimed):
                continue
            claimed |= labels
            job.sent(changes)
            batch.append((job, changes))
        return batch

    def _commit(self, batch: _Batch, copy: replica.Replica) -> None:
        seen = copy.change_seqno
        try:
            transactions.commit(
                copy, [change for _, changes in batch for change in changes]
            )
        except transactions.RejectedError as error:
            cause = f"{copy.channel.get_name()} rejected the change: {error}"
            lost_a_race = copy.change_seqno != seen
            self._stalled = set()
            with self._lock:
                for job, changes in batch:
                    job.rejected(changes)
                    job.obstacle = cause
                    if len(batch) == 1 and not lost_a_race:
                        job.fail(exceptions.UnavailableError(cause))

    def _connected(self, deadline: Deadline) -> replica.Replica:
        deadline = _with_time_for_a_round(deadline)
        if self._replica is None:
            link = channel.Channel(self._settings, deadline)
            try:
                self._replica = replica.Replica(link)
            except BaseException:
                link.close()
                raise
            self._has_missed_changes = self.has_connected
            self.has_connected = True
            if self._is_lost:
                LOG.info("Connected again to %s", link.get_name())
                self._is_lost = False
        self._replica.channel.deadline = deadline
        return self._replica

    def _lose_connection(self, error: Exception) -> None:
        if self._replica and not self._idle_too_long.expired():
            # A kept record of the error itself would keep its host open.
            LOG.warning("Lost the connection to OVSDB: %s", str(error))
            self._is_lost = True
        self._disconnect()

    def _disconnect(self) -> None:
        if self._replica:
            self._replica.close()
        self._has_missed_changes |= self._replica is not None
        self._replica = None
        self._stalled = set()

    def _read_changes(self) -> OvsChanges:
        found = OvsChanges()
        if copy := self._replica:
            try:
                copy.channel.deadline = Deadline.after(_MIN_TIME_FOR_A_ROUND)
                found = copy.take_changes()
            except Exception as error:
                # The next job reconnects, and reports a fault that lasts.
                self._lose_connection(error)
            self._idle_too_long = Deadline.after(_IDLE_LIMIT)
        is_unknown, self._has_missed_changes = self._has_missed_changes, False
        return found._replace(is_shared=found.is_shared or is_unknown)


@contextlib.contextmanager
def _failing(job: jobs.Job) -> Iterator[None]:
    """Store an error in the job, for its caller to raise."""
    try:
        yield
    except Exception as error:
        job.fail(error)


def _is_stopped(error: Exception) -> bool:
    causes = (FileNotFoundError, ConnectionRefusedError)
    return isinstance(error.__cause__, causes)


def _not_running(error: Exception) -> exceptions.UnavailableError:
    return exceptions.UnavailableError(f"Open vSwitch is not running: {error}")


def _with_time_for_a_round(deadline: Deadline) -> Deadline:
    return Deadline.after(max(deadline.remaining(), _MIN_TIME_FOR_A_ROUND))

# SPDX-License-Identifier: Apache-2.0
"""The daemon's duty on the control machine of a pool."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.daemon.report import Collector, Report, Result
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.pool import findings, moves
from os_vif_xenbridge.pool.config import Config
from os_vif_xenbridge.pool.controller import Controller

# A report reads every NIC, so no event causes one.
_SECONDS_BETWEEN_REPORTS = 5


class PoolDuty:
    def __init__(self, settings: Settings, config: Config) -> None:
        self._collectors = {
            member: Collector(settings, f"check member {member.host}")
            for member in config.members
        }
        self._pool = Controller(config, settings, self._collectors)
        self._next_report = Deadline.after(_SECONDS_BETWEEN_REPORTS)
        self.settings = settings
        self.threads = self._pool.threads

    def start(self) -> None:
        self._pool.start()

    def stop(self) -> None:
        self._pool.stop()

    @contextlib.contextmanager
    def replaced(self) -> Iterator[None]:
        # A member must not have two agents.
        self.stop()
        yield

    def is_ready(self) -> bool:
        return True

    def answer(self, words: Sequence[str]) -> str:
        return moves.answer(self._pool, words)

    def report(self, report: Report) -> None:
        if not self._next_report.expired():
            return
        self._next_report = Deadline.after(_SECONDS_BETWEEN_REPORTS)
        try:
            records = self._pool.xapi().records
        except exceptions.UnavailableError:
            return report.publish_failure()
        whole, unreachable = Result([], [], []), {}
        for member, collector in self._collectors.items():
            served = self._pool.sessions[member.uuid]
            if served.reconciler is None or collector.failure:
                unreachable[member.host] = "see the daemon's log"
            elif part := collector.result():
                whole.nics.extend(part.nics)
                whole.findings.extend(part.findings)
        closed = self._pool.placements.closed()
        whole.findings.extend(
            findings.of_pool(self._pool.config, records, unreachable, closed)
        )
        report.publish(whole, self._pool.queue)
        report.log_lasting()

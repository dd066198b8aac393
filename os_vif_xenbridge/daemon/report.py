# SPDX-License-Identifier: Apache-2.0
"""Log each finding once, and write the metrics."""

from __future__ import annotations

import logging
import os
import threading
import time
from typing import NamedTuple

from prometheus_client import CollectorRegistry

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.health import check, inventory, metrics
from os_vif_xenbridge.health.check import Finding
from os_vif_xenbridge.health.inventory import Summary
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import HostSnapshot, Stray
from os_vif_xenbridge.reconcile import reconciler, threads
from os_vif_xenbridge.reconcile.decide import Verdict
from os_vif_xenbridge.reconcile.queue import Queue
from os_vif_xenbridge.reconcile.survey import Survey

LOG = logging.getLogger(__name__)

_LEVELS = {check.WARNING: logging.WARNING, check.ERROR: logging.ERROR}
# A guest that is booting is a finding for a moment.
_SECONDS_BEFORE_LOGGING = 2

_Key = tuple[str | None, Code, str]


class Result(NamedTuple):
    nics: list[Summary]
    findings: list[Finding]
    strays: list[Stray]


class Collector(reconciler.Observer):
    """Collects what one reconciler's workers find."""

    def __init__(self, settings: Settings, purpose: str) -> None:
        self.failure = ""
        """Why the last full pass failed."""

        self._settings = settings
        self._purpose = purpose
        self._failures = threads.FailureLog()
        self._lock = threading.Lock()
        self._snapshot: HostSnapshot | None = None
        self._ports: dict[str, tuple[Summary, list[Finding]]] = {}
        self._of_host: list[Finding] = []
        self._has_news = False

    def looked(self, verdict: Verdict) -> None:
        with self._lock:
            self._update(verdict, self._snapshot or HostSnapshot())

    def surveyed(self, survey: Survey) -> None:
        self._failures.succeeded("check")
        of_host = check.of_host(survey.snapshot, self._settings)
        with self._lock:
            self._snapshot, self._of_host = survey.snapshot, of_host
            self._has_news, self.failure = True, ""
            for verdict in survey.verdicts.values():
                self._update(verdict, survey.snapshot)

    def could_not_survey(self, error: Exception) -> None:
        with self._lock:
            self._snapshot, self._has_news = None, True
            self.failure = str(error)
        self._failures.failed("check", f"Cannot {self._purpose}", error)

    def take_news(self) -> bool:
        with self._lock:
            has_news, self._has_news = self._has_news, False
        return has_news

    def result(self) -> Result | None:
        """Return None unless the last full pass has succeeded."""
        with self._lock:
            if self._snapshot is None:
                return None
            ports = self._ports.values()
            return Result(
                [summary for summary, _ in ports],
                [f for _, of_port in ports for f in of_port] + self._of_host,
                self._snapshot.strays,
            )

    def _update(self, verdict: Verdict, snapshot: HostSnapshot) -> None:
        facts = verdict.facts
        before = self._ports.pop(facts.port_id, None)
        if facts.nic or facts.lost or facts.unreadable:
            has_strays = any(
                s.port_id == facts.port_id for s in snapshot.strays
            )
            self._ports[facts.port_id] = (
                inventory.summary(verdict, snapshot),
                check.of_port(verdict, has_strays),
            )
        self._has_news |= self._ports.get(facts.port_id) != before


class Report:
    """:param textfile: None for the default, if its directory exists."""

    def __init__(self, textfile: str | None) -> None:
        self._textfile = textfile
        self._failures = threads.FailureLog()
        self._first_seen: dict[_Key, tuple[Finding, float]] = {}
        self._logged: dict[_Key, Finding] = {}

    def publish(self, result: Result, queue: Queue) -> None:
        self._note(result.findings)
        registry = metrics.host_registry(*result)
        metrics.add_backlog(registry, *queue.backlog())
        self._write(registry)

    def publish_failure(self) -> None:
        self._write(metrics.failure_registry())

    def _note(self, findings: list[Finding]) -> None:
        earlier, now = self._first_seen, time.monotonic()
        self._first_seen = {}
        for each in findings:
            key = each.port_id, each.difference.code, each.difference.subject
            self._first_seen[key] = each, earlier.get(key, (each, now))[1]
        for key in self._logged.keys() - self._first_seen.keys():
            LOG.info("No longer found: %s", self._logged.pop(key).difference)

    def log_lasting(self) -> None:
        limit = time.monotonic() - _SECONDS_BEFORE_LOGGING
        for key, (finding, since) in self._first_seen.items():
            if since <= limit and self._logged.get(key) != finding:
                self._logged[key] = finding
                _log(finding)

    def _write(self, registry: CollectorRegistry) -> None:
        path = self._textfile or metrics.textfile(metrics.DEBIANS_DIRECTORY)
        if not (self._textfile or os.path.isdir(os.path.dirname(path))):
            return
        try:
            metrics.write(registry, path, make_directory=True)
            self._failures.succeeded("metrics")
        except exceptions.XenbridgeError as error:
            self._failures.failed("metrics", "Metrics", error)


def _log(finding: Finding) -> None:
    LOG.log(
        _LEVELS[finding.severity],
        "Finding %s for %s: %s",
        finding.difference.code.value,
        f"port {finding.port_id}" if finding.port_id else "this host",
        finding.difference,
    )

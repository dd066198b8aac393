# SPDX-License-Identifier: Apache-2.0
"""Log each finding once, and write the metrics."""

from __future__ import annotations

from collections.abc import Sequence
import logging
import os

from prometheus_client import CollectorRegistry

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.ops import check, metrics

LOG = logging.getLogger(__name__)

_LEVELS = {check.WARNING: logging.WARNING, check.ERROR: logging.ERROR}

_Key = tuple[str | None, Code, str]


class Report:
    """:param textfile: None for the default, if its directory exists."""

    def __init__(self, textfile: str | None) -> None:
        self._textfile = textfile
        self._previous: set[_Key] = set()
        self._logged: dict[_Key, check.Finding] = {}
        self._failures: dict[str, str] = {}

    def findings(
        self, snapshot: HostSnapshot, findings: Sequence[check.Finding]
    ) -> None:
        self._log_once("check", "")
        self._write(metrics.host_registry(snapshot, findings))
        current = {
            (f.port_id, f.difference.code, f.difference.subject): f
            for f in findings
        }
        # A guest that is booting is a finding for a moment.
        lasting = {k: f for k, f in current.items() if k in self._previous}
        for key, finding in lasting.items():
            if self._logged.get(key) != finding:
                _log(finding)
        for key, finding in self._logged.items():
            if key not in lasting:
                LOG.info("No longer found: %s", finding.difference)
        self._previous, self._logged = set(current), lasting

    def failure(self, error: Exception) -> None:
        self._log_once("check", f"Cannot check the host: {error}")
        self._write(metrics.failure_registry())

    def _write(self, registry: CollectorRegistry) -> None:
        path = self._textfile or metrics.textfile(metrics.DEBIANS_DIRECTORY)
        if not (self._textfile or os.path.isdir(os.path.dirname(path))):
            return
        try:
            metrics.write(registry, path, make_directory=True)
            self._log_once("metrics", "")
        except exceptions.XenbridgeError as error:
            self._log_once("metrics", f"Metrics: {error}")

    def _log_once(self, topic: str, failure: str) -> None:
        if failure and failure != self._failures.get(topic):
            LOG.error("%s", failure)
        self._failures[topic] = failure


def _log(finding: check.Finding) -> None:
    LOG.log(
        _LEVELS[finding.severity],
        "Finding %s for %s: %s",
        finding.difference.code.value,
        f"port {finding.port_id}" if finding.port_id else "this host",
        finding.difference,
    )

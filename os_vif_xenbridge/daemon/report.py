# SPDX-License-Identifier: Apache-2.0
"""Log each finding once, and write the metrics."""

from __future__ import annotations

from collections.abc import Sequence
import logging
import os

from prometheus_client import CollectorRegistry

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.ops import check, metrics

LOG = logging.getLogger(__name__)

_LEVELS = {check.WARNING: logging.WARNING, check.ERROR: logging.ERROR}


class Report:
    """:param textfile: None for the default, if its directory exists."""

    def __init__(self, textfile: str | None) -> None:
        self._textfile = textfile
        self._previous: set[tuple[str | None, str]] = set()
        self._logged: set[tuple[str | None, str]] = set()
        self._failures: dict[str, str] = {}

    def findings(
        self, snapshot: HostSnapshot, findings: Sequence[check.Finding]
    ) -> None:
        self._log_once("check", "")
        current = {(f.port_id, str(f.difference)): f for f in findings}
        # A guest that is booting is a finding for a moment.
        lasting = current.keys() & self._previous
        for key in sorted(lasting - self._logged, key=str):
            finding = current[key]
            LOG.log(
                _LEVELS[finding.severity],
                "Finding %s for %s: %s",
                finding.difference.code.value,
                f"port {finding.port_id}" if finding.port_id else "this host",
                finding.difference,
            )
        for _, text in sorted(self._logged - lasting, key=str):
            LOG.info("No longer found: %s", text)
        self._previous, self._logged = set(current), lasting
        self._write(metrics.host_registry(snapshot, findings))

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

# SPDX-License-Identifier: Apache-2.0
"""What ``check`` has found, as metrics for Prometheus."""

from __future__ import annotations

from collections.abc import Sequence
import os

import prometheus_client
from prometheus_client import CollectorRegistry, Gauge

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.ops import check, inventory

DEBIANS_DIRECTORY = "/var/lib/prometheus/node-exporter"


def textfile(directory: str) -> str:
    return os.path.join(os.path.abspath(directory), "xenbridge.prom")


def failure_registry() -> CollectorRegistry:
    """Return the metrics of a failed check.

    There are no counts, because zero findings would look healthy.
    """
    return _registry(could_look=False)


def host_registry(
    snapshot: HostSnapshot, findings: Sequence[check.Finding]
) -> CollectorRegistry:
    registry = _registry(could_look=True)
    _count_nics(registry, snapshot)
    _count_findings(registry, snapshot, findings)
    return registry


def text(registry: CollectorRegistry) -> str:
    return prometheus_client.generate_latest(registry).decode()


def write(
    registry: CollectorRegistry, path: str, make_directory: bool = False
) -> None:
    """Replace the file atomically."""
    try:
        if make_directory:
            os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        prometheus_client.write_to_textfile(path, registry)
    except OSError as error:
        raise exceptions.UsageError(
            f"cannot write {path}: {error.strerror}"
        ) from error


def _registry(could_look: bool) -> CollectorRegistry:
    registry = CollectorRegistry()
    _gauge(registry, "check_success", "Whether check could look.").set(
        could_look
    )
    _gauge(
        registry, "check_timestamp_seconds", "When check last ran."
    ).set_to_current_time()
    return registry


def _count_nics(registry: CollectorRegistry, snapshot: HostSnapshot) -> None:
    nics = _gauge(registry, "nics", "Plugged NICs.", "state")
    for state in inventory.STATES:
        nics.labels(state)
    for port_id in snapshot.port_ids:
        nics.labels(inventory.summary(snapshot, port_id).state).inc()


def _count_findings(
    registry: CollectorRegistry,
    snapshot: HostSnapshot,
    findings: Sequence[check.Finding],
) -> None:
    kinds = ("code", "severity")
    totals = _gauge(registry, "findings", "Findings on the host.", *kinds)
    each = _gauge(
        registry,
        "port_findings",
        "Findings of a port.",
        "port",
        "name",
        *kinds,
    )
    for code in Code:
        for severity in check.SEVERITIES:
            totals.labels(code.value, severity)
    names = {stray.port_id: stray.instance_name for stray in snapshot.strays}
    names.update((p, nic.name) for p, nic in snapshot.nics.items())
    for port_id, difference, severity in findings:
        kind = difference.code.value, severity
        totals.labels(*kind).inc()
        if port_id:
            each.labels(port_id, names.get(port_id, ""), *kind).inc()


def _gauge(
    registry: CollectorRegistry, name: str, meaning: str, *labels: str
) -> Gauge:
    return Gauge(f"xenbridge_{name}", meaning, labels, registry=registry)

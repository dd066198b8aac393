# SPDX-License-Identifier: Apache-2.0
"""What ``check`` has found, as metrics for Prometheus."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
import os

import prometheus_client
from prometheus_client import CollectorRegistry, Gauge

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.health import check, inventory
from os_vif_xenbridge.health.inventory import Summary
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import Stray

DEBIANS_DIRECTORY = "/var/lib/prometheus/node-exporter"


def textfile(directory: str) -> str:
    return os.path.join(os.path.abspath(directory), "xenbridge.prom")


def failure_registry() -> CollectorRegistry:
    """Return the metrics of a failed check.

    There are no counts, because zero findings would look healthy.
    """
    return _registry(could_look=False)


def host_registry(
    nics: Collection[Summary],
    findings: Sequence[check.Finding],
    strays: Iterable[Stray],
) -> CollectorRegistry:
    registry = _registry(could_look=True)
    states = collections.Counter(nic.state for nic in nics)
    gauge = _gauge(registry, "nics", "Plugged NICs.", "state")
    for state in inventory.STATES:
        gauge.labels(state).set(states[state])
    names = {stray.port_id: stray.instance_name for stray in strays}
    names.update((nic.port, nic.name or "") for nic in nics)
    _count_findings(registry, names, findings)
    return registry


def add_backlog(registry: CollectorRegistry, ports: int, age: float) -> None:
    _gauge(registry, "queue_ports", "Ports that wait for a worker.").set(ports)
    _gauge(registry, "queue_age_seconds", "The longest such wait.").set(age)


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


def _count_findings(
    registry: CollectorRegistry,
    names: Mapping[str | None, str],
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
    for port_id, difference, severity in findings:
        kind = difference.code.value, severity
        totals.labels(*kind).inc()
        if port_id:
            each.labels(port_id, names.get(port_id, ""), *kind).inc()


def _gauge(
    registry: CollectorRegistry, name: str, meaning: str, *labels: str
) -> Gauge:
    return Gauge(f"xenbridge_{name}", meaning, labels, registry=registry)

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge check``."""

from __future__ import annotations

import argparse
import logging
from typing import Any

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.health import check, inventory
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.reconcile.survey import Survey

LOG = logging.getLogger(__name__)

_REPAIR = "run 'xenbridge repair'"
_DAEMON = "the daemon repairs it: see 'xenbridge status'"
_PROMETHEUS = "prometheus"


class Check(base.Table):
    """Compare the host's wiring with what it should be."""

    COLUMNS = (
        "port",
        "subject",
        "wanted",
        "found",
        "remedy",
        "code",
        "severity",
    )
    COVERS_POOL = True
    EXAMPLE = "check --min-severity error -f json"
    TROUBLE = "there are findings"

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        # As a formatter of cliff's, every other program would offer it too.
        (formats,) = (a for a in parser._actions if a.dest == "formatter")
        formats.choices = sorted([*formats.choices, _PROMETHEUS])
        return parser

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)
        base.add_from_neutron(parser, "Also compare each port with neutron.")
        parser.add_argument(
            "--min-severity",
            choices=check.SEVERITIES,
            default=check.WARNING,
            help="With error, leave warnings out of the output and the exit "
            "status.",
        )
        parser.add_argument(
            "--textfile",
            metavar="FILE",
            help="With -f prometheus: replace this file in one step, and "
            "print nothing.",
        )

    def run(self, parsed_args: argparse.Namespace) -> int:
        if parsed_args.formatter == _PROMETHEUS:
            return self._run_for_prometheus(parsed_args)
        if parsed_args.textfile is not None:
            raise exceptions.UsageError("--textfile needs -f prometheus")
        return super().run(parsed_args)

    def rows(self, args: argparse.Namespace) -> Any:
        surveys, findings = self._look(args)
        if not findings:
            LOG.info(
                "no %s; NICs checked: %d%s",
                "errors" if args.min_severity == check.ERROR else "findings",
                sum(len(each.snapshot.nics) for each in surveys),
                _what_was_not_seen(surveys[0].snapshot),
            )
        repair = _DAEMON if self.pool else _REPAIR
        return [
            (
                *(port_id, d.subject, d.wanted, d.found),
                *(d.remedy or repair, d.code.value, severity, *member),
            )
            for (port_id, d, severity), member in findings
        ]

    def _look(
        self, args: argparse.Namespace
    ) -> tuple[list[Survey], list[tuple[check.Finding, tuple[str, ...]]]]:
        """Return each finding with its member's column, if that exists."""
        surveys, found = [], []
        for member in self.members():
            surveys.append(survey := self.survey(args, args.bridge))
            of_host = check.all_findings(survey, self.host.settings)
            found += [(finding, member) for finding in of_host]
        if self.pool:
            found += self.pool.findings()
        findings = [
            (finding, member)
            for finding, member in found
            if args.min_severity in (finding.severity, check.WARNING)
        ]
        if findings:
            self.status = exits.TROUBLE
        return surveys, findings

    def _run_for_prometheus(self, args: argparse.Namespace) -> int:
        # Its library would slow every other check.
        from os_vif_xenbridge.health import metrics

        registry = metrics.failure_registry()
        try:
            with self.opened():
                surveys, findings = self._look(args)
            registry = metrics.host_registry(
                [nic for s in surveys for nic in inventory.summaries(s)],
                [finding for finding, _ in findings],
                [stray for s in surveys for stray in s.snapshot.strays],
            )
        finally:
            if args.textfile is None:
                self.app.stdout.write(metrics.text(registry))
            else:
                metrics.write(registry, args.textfile)
        return self.status


def _what_was_not_seen(snapshot: HostSnapshot) -> str:
    if not snapshot.has_ovs:
        return "; Open vSwitch is not in use"
    if snapshot.flows_unseen:
        return f"; flows were not checked: {snapshot.flows_unseen}"
    return ""

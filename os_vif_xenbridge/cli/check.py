# SPDX-License-Identifier: Apache-2.0
"""``xenbridge check`` and ``xenbridge repair``."""

from __future__ import annotations

import argparse
import logging
from typing import Any

from os_vif_xenbridge import configuration
from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.ops import adopt, check, inventory, repair
from os_vif_xenbridge.ops.batch import Outcome

LOG = logging.getLogger(__name__)

_REPAIR = "run 'xenbridge repair'"


class Check(base.Table):
    """Compare the host's wiring with what it should be."""

    COLUMNS = ("port", "subject", "wanted", "found", "remedy")
    EXAMPLE = "check -f json"
    TROUBLE = "there are findings"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)

    def rows(self, args: argparse.Namespace) -> Any:
        snapshot = inventory.snapshot_on(self.host, args.bridge)
        strays = adopt.judge(
            snapshot, self.host.settings, configuration.has_per_port_bridge()
        )
        findings = check.of_host(snapshot, strays)
        if findings:
            self.status = exits.TROUBLE
        else:
            LOG.info(
                "no findings; NICs checked: %d%s",
                len(snapshot.nics),
                "" if snapshot.has_ovs else "; Open vSwitch is not in use",
            )
        return [
            (port_id, d.subject, d.wanted, d.found, d.remedy or _REPAIR)
            for port_id, d in findings
        ]


class Repair(base.Action):
    """Mend what check finds, going by the marks on the host."""

    EXAMPLE = "repair --dry-run"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_ports(parser, "The default is every port with a finding.")

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        snapshot = self.host.snapshot()
        return repair.repair(self.host, snapshot, args.ports, args.dry_run)

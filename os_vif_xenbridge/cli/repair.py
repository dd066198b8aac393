# SPDX-License-Identifier: Apache-2.0
"""``xenbridge repair``."""

from __future__ import annotations

import argparse

from os_vif_xenbridge.cli import base
from os_vif_xenbridge.ops import repair
from os_vif_xenbridge.ops.batch import Outcome


class Repair(base.Action):
    """Fix what check finds, using the marks on the host."""

    EXAMPLE = "repair --dry-run"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_ports(parser, "The default is every port with a finding.")

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        snapshot = self.host.inspect(self.host.snapshot())
        return repair.repair(self.host, snapshot, args.ports, args.dry_run)

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge adopt``."""

from __future__ import annotations

import argparse

from os_vif_xenbridge.cli import base, configuration
from os_vif_xenbridge.ops import adopt, inventory
from os_vif_xenbridge.ops.batch import Outcome


class Adopt(base.Action):
    """Move running guests behind interim bridges."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_bridge(parser)

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        snapshot = inventory.snapshot_on(self.host, args.bridge)
        verdicts = adopt.judge(
            snapshot, self.host.settings, configuration.has_per_port_bridge()
        )
        return adopt.adopt(self.host, verdicts, args.dry_run)

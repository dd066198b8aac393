# SPDX-License-Identifier: Apache-2.0
"""``xenbridge repair``."""

from __future__ import annotations

import argparse

from os_vif_xenbridge.cli import base
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.ports import repair


class Repair(base.Action):
    """Fix what check finds, using the marks on the host."""

    EXAMPLE = "repair --dry-run"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_ports(parser, "The default is every port with a finding.")
        base.add_from_neutron(
            parser, "Also apply the MAC address, MTU and trunk from neutron."
        )

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        return repair.repair(
            self.host, self.survey(args), args.ports, args.dry_run
        )

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge why``."""

from __future__ import annotations

import argparse

from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.health.why import explain, steps
from os_vif_xenbridge.ports import identify, lookup
from os_vif_xenbridge.reconcile import survey


class Why(base.Table):
    """Follow a guest's frames to the first step that is broken."""

    COLUMNS = steps.Step._fields
    EXAMPLE = "why web1"
    TROUBLE = "a step is broken"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("guest", metavar="GUEST", help=lookup.HELP)
        base.add_bridge(parser)
        base.add_from_neutron(
            parser,
            "Also compare the port's MAC address, binding and state with "
            "neutron's.",
        )

    def rows(self, args: argparse.Namespace) -> list[steps.Step]:
        snapshot = survey.snapshot_on(self.host, args.bridge)
        neutron = self.neutron() if args.from_neutron else None
        if neutron:
            identify.identify(snapshot, neutron)
        found = explain.explain(self.host, snapshot, args.guest, neutron)
        if any(step.state == steps.BROKEN for step in found):
            self.status = exits.TROUBLE
        return found

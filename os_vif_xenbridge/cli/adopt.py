# SPDX-License-Identifier: Apache-2.0
"""``xenbridge adopt``."""

from __future__ import annotations

import argparse
from typing import Any

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.ports import adopt, hand_back, identify, lookup
from os_vif_xenbridge.reconcile import survey


class Adopt(base.Action):
    """Move running guests behind interim bridges."""

    COLUMNS = (*Outcome._fields, "next")
    EXAMPLE = "adopt --from-neutron web1"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "guests",
            nargs="*",
            metavar="GUEST",
            help=f"{lookup.HELP} The default is every guest.",
        )
        base.add_bridge(parser)
        base.add_from_neutron(
            parser,
            "Find the ports of devices that carry no id by their MAC "
            "addresses, among the ports that are bound to this host.",
        )
        parser.add_argument(
            "--undo",
            action="store_true",
            help="Put the named guests' devices back on the integration "
            "bridge.",
        )

    def rows(self, args: argparse.Namespace) -> Any:
        self._advice: dict[str | None, str] = {}
        moved = ("adopted", "would-adopt")
        return [
            (*row, self._advice[row.port] if row.result in moved else "")
            for row in super().rows(args)
        ]

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        if args.undo and not args.guests:
            raise exceptions.UsageError("name the guests for --undo")
        snapshot = survey.snapshot_on(self.host, args.bridge)
        if args.from_neutron and not args.undo:
            identify.identify(snapshot, self.neutron())
        chosen = [
            nic for text in args.guests for nic in lookup.nics(snapshot, text)
        ]
        if args.undo:
            return hand_back.hand_back(
                self.host, snapshot, chosen, args.dry_run
            )
        adoptions = adopt.plan(snapshot, self.host.settings)
        unchanged: list[Outcome] = []
        if chosen:
            adoptions, unchanged = adopt.only(chosen, adoptions)
        self._advice.update(adopt.advice(adoptions))
        return adopt.adopt(self.host, adoptions, args.dry_run) + unchanged

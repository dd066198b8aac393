# SPDX-License-Identifier: Apache-2.0
"""``xenbridge why``."""

from __future__ import annotations

import argparse
from typing import Any

from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.health.why import explain, steps
from os_vif_xenbridge.ports import identify, lookup
from os_vif_xenbridge.reconcile import survey


class Why(base.Table):
    """Follow a guest's frames to the first step that is broken."""

    COLUMNS = steps.Step._fields
    COVERS_POOL = True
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

    def rows(self, args: argparse.Namespace) -> Any:
        pool, unknown = self.pool, None
        found: list[tuple[Any, ...]] = []
        for member in self.members():
            try:
                found += ((*step, *member) for step in self._steps(args))
            except lookup.UnknownError as error:
                unknown = error
        if pool:
            found += ((*step, None) for step in pool.broken_steps(args.guest))
        if unknown and not found:
            raise unknown
        if any(state == steps.BROKEN for _, _, state, *_ in found):
            self.status = exits.TROUBLE
        return found

    def _steps(self, args: argparse.Namespace) -> list[steps.Step]:
        snapshot = survey.snapshot_on(self.host, args.bridge)
        neutron = self.neutron() if args.from_neutron else None
        if neutron:
            identify.identify(snapshot, neutron)
        return explain.explain(self.host, snapshot, args.guest, neutron)

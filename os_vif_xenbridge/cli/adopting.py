# SPDX-License-Identifier: Apache-2.0
"""``xenbridge adopt``."""

from __future__ import annotations

import argparse
from collections.abc import Callable
import contextlib
import functools
from typing import Any

from os_vif_xenbridge import backend, exceptions, wiring
from os_vif_xenbridge.cli import base, exits, inventory, strays
from os_vif_xenbridge.ovs import adoption, plans


class Adopt(base.Action):
    """Move running guests behind interim bridges."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_bridge(parser)

    def rows(self, args: argparse.Namespace) -> Any:
        found = inventory.Inventory(self.host)
        bridge = base.integration_bridge(found, args.bridge)
        steps, skipped = {}, []
        for stray in strays.find(found, bridge):
            if stray.rows and stray.wanted:
                step = self._rehearse if args.dry_run else self._adopt
                steps[stray.wanted.port_id] = functools.partial(
                    step, stray.rows, stray.wanted, str(stray)
                )
            else:
                self.status = exits.TROUBLE
                why = f"{stray}: {stray.obstacle}"
                skipped.append((stray.port_id, base.SKIPPED, why))
        return self.carry_out(steps) + skipped

    def _rehearse(
        self, old: adoption.Candidate, nic: wiring.Wiring, label: str
    ) -> base.Outcome:
        # What a release clears out of the way is no obstacle.
        cleared = {row.label for row in (*old.devices, old.carrier) if row}
        backend.require_mendable(
            difference
            for difference in inventory.compare(self.host, [nic])[nic.port_id]
            if not (old.carrier and difference.subject in cleared)
        )
        return base.Outcome("would-adopt", label)

    def _adopt(
        self, old: adoption.Candidate, nic: wiring.Wiring, label: str
    ) -> base.Outcome:
        if not self._is_still_there(old):
            return base.Outcome("absent", f"{label}: gone meanwhile")
        if old.carrier is None:
            self.host.plug(nic)
            return base.Outcome("adopted", label)
        try:
            self._apply(adoption.release, old, nic)
            self.host.plug(nic)
        except exceptions.XenbridgeError:
            # If this fails too, the next adopt carries on from there.
            with contextlib.suppress(exceptions.XenbridgeError):
                self._apply(adoption.restore, old, nic)
            raise
        self._apply(adoption.retire, old)
        return base.Outcome("adopted", label)

    def _is_still_there(self, old: adoption.Candidate) -> bool:
        """Nova may have deleted the guest while others were being moved."""
        names = [row.name for row in old.live or filter(None, [old.carrier])]
        return self.host.switch.read(
            lambda view: any(map(view.port, names)),
            inventory.deadline(self.host),
        )

    def _apply(
        self,
        planner: Callable[..., plans.Plan],
        old: adoption.Candidate,
        *arguments: object,
    ) -> None:
        self.host.switch.apply(
            f"bridge {old.bridge}",
            functools.partial(planner, old, *arguments),
            inventory.deadline(self.host),
        )

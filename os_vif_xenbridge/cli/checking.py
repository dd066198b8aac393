# SPDX-License-Identifier: Apache-2.0
"""``xenbridge check`` and ``xenbridge repair``."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
import functools
import logging
from typing import Any

from os_vif_xenbridge import wiring
from os_vif_xenbridge.cli import base, exits, findings, inventory, strays

LOG = logging.getLogger(__name__)


class Check(base.Table):
    """Compare the host's wiring with what it should be."""

    COLUMNS = findings.Finding._fields

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)

    def rows(self, args: argparse.Namespace) -> Any:
        found = inventory.Inventory(self.host)
        bridge = base.integration_bridge(found, args.bridge)
        by_port = findings.of_host(found)
        rows = [row for port_id in found.port_ids for row in by_port[port_id]]
        rows += (
            _exposed(stray)
            for stray in strays.find(found, bridge)
            if not stray.is_shielded
            # The comparison has reported those that a repair moves.
            and not (stray.wanted and stray.port_id in found.nics)
        )
        rows += map(_loose, strays.loose_devices(found))
        if rows:
            self.status = exits.TROUBLE
        else:
            LOG.info(
                "no findings; NICs checked: %d%s",
                len(found.nics),
                "" if found.has_ovs else "; Open vSwitch is not in use",
            )
        return rows


def _exposed(stray: strays.Stray) -> findings.Finding:
    return findings.Finding(
        stray.port_id,
        f"device {', '.join(stray.devices)}",
        "it behind an interim bridge",
        f"it directly on {stray.bridge}",
        stray.obstacle or "run 'xenbridge adopt'",
    )


def _loose(device: str) -> findings.Finding:
    """Its bridge was deleted, and with it all record of whose it is."""
    return findings.Finding(
        None,
        f"device {device}",
        "it on an interim bridge",
        "it on no bridge",
        "repair the host, then add the device to its port's bridge, or "
        "reboot the guest",
    )


class Repair(base.Action):
    """Mend what check finds, going by the marks on the host."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_ports(parser, "The default is every port with a finding.")

    def rows(self, args: argparse.Namespace) -> Any:
        found = inventory.Inventory(self.host)
        named = [found.find(text) for text in args.ports]
        by_port = findings.of_host(found)
        steps = {}
        for port_id in named or filter(by_port.get, found.port_ids):
            faults = by_port[port_id]
            if args.dry_run or port_id in found.illegible:
                steps[port_id] = functools.partial(_forecast, faults)
            else:
                nic = found.nics[port_id].wanted
                steps[port_id] = functools.partial(self._repair, nic, faults)
        return self.carry_out(steps)

    def _repair(
        self, nic: wiring.Wiring, faults: Sequence[findings.Finding]
    ) -> base.Outcome:
        fresh = inventory.afresh(self.host, nic)
        if fresh is None:
            return base.Outcome("absent", "unplugged meanwhile")
        self.host.plug(fresh.wanted)
        if nic.kind is wiring.Kind.OVS and not self.host.is_remote:
            deadline = inventory.deadline(self.host)
            self.host.kernel.lower_local_port(nic.port_id, deadline)
        if left := _beyond_repair(faults):
            # Some of these follow from the others, and may have gone too.
            inventory.look_around(self.host, [fresh])
            now = findings.of_nics(self.host, [fresh])[nic.port_id]
            left = _beyond_repair(now)
        if left:
            return base.Outcome(base.FAILED, _in_words(left))
        return base.Outcome(
            "repaired" if faults else "healthy", _in_words(faults)
        )


def _forecast(faults: Sequence[findings.Finding]) -> base.Outcome:
    if left := _beyond_repair(faults):
        return base.Outcome(base.FAILED, _in_words(left))
    result = "would-repair" if faults else "healthy"
    return base.Outcome(result, _in_words(faults))


def _beyond_repair(
    faults: Sequence[findings.Finding],
) -> list[findings.Finding]:
    return [fault for fault in faults if fault.remedy != findings.REPAIR]


def _in_words(faults: Sequence[findings.Finding]) -> str:
    return ". ".join(map(str, faults))

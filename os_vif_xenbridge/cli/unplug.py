# SPDX-License-Identifier: Apache-2.0
"""``xenbridge unplug``."""

from __future__ import annotations

import argparse

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.ports import lookup, unplug


class Unplug(base.Action):
    """Remove the wiring of some ports, or of all."""

    EXAMPLE = "unplug --dry-run 0a1b2c3d"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_ports(parser)
        parser.add_argument(
            "--instance", metavar="ID", help="Every port of this instance."
        )
        parser.add_argument(
            "--all", action="store_true", help="Every port on this host."
        )
        parser.add_argument(
            "--force",
            action="store_true",
            help="Also unplug ports that running guests use. Those guests "
            "lose their network.",
        )

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        if bool(args.ports) + (args.instance is not None) + args.all != 1:
            raise exceptions.UsageError(
                "name the ports to unplug, or give --instance, or give --all"
            )
        snapshot = self.host.snapshot(without=[backend.Part.XAPI])
        port_ids = [
            port_id
            for word in args.ports
            for port_id in lookup.ports_or_id(snapshot, word)
        ]
        if args.all:
            port_ids = snapshot.port_ids
        elif args.instance is not None:
            port_ids = unplug.ports_of(snapshot, args.instance)
        return unplug.unplug(
            self.host,
            snapshot,
            port_ids,
            force=args.force,
            dry_run=args.dry_run,
        )

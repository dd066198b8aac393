# SPDX-License-Identifier: Apache-2.0
"""``xenbridge unplug``."""

from __future__ import annotations

import argparse
import os
import sys

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.ops import batch, unplug
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.snapshot import Nic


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
            "--all",
            action="store_true",
            help="Every port on this host, those of running guests too.",
        )

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        if bool(args.ports) + (args.instance is not None) + args.all != 1:
            raise exceptions.UsageError(
                "name the ports to unplug, or give --instance, or give --all"
            )
        snapshot = self.host.snapshot(without=[backend.Part.XAPI])
        port_ids = unplug.ports_called(snapshot, args.ports)
        declined = [
            port_id
            for name, port_id in zip(args.ports, port_ids, strict=True)
            if not (
                args.dry_run or _is_meant(name, snapshot.nics.get(port_id))
            )
        ]
        if args.all:
            port_ids = snapshot.port_ids
        elif args.instance is not None:
            port_ids = unplug.ports_of(snapshot, args.instance)
        port_ids = [each for each in port_ids if each not in declined]
        return unplug.unplug(self.host, snapshot, port_ids, args.dry_run) + [
            Outcome(each, batch.SKIPPED, "not confirmed") for each in declined
        ]


def _is_meant(name: str, nic: Nic | None) -> bool:
    """Ask a person before a short name cuts a running guest off."""
    if unplug.is_whole_id(name) or not (os.isatty(0) and nic and nic.devices):
        return True
    print(
        f"{name} is port {nic.wiring.port_id}, in use by "
        f"{', '.join(nic.device_names)}. Unplug it? [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")

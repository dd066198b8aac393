# SPDX-License-Identifier: Apache-2.0
"""``xenbridge gc``."""

from __future__ import annotations

import argparse
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base, port_list
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.ports import gc

_AN_HOUR = 3600


class Gc(base.Action):
    """List the wiring that no guest will use again, or remove it."""

    EXAMPLE = "gc --from-neutron --remove"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        source = parser.add_mutually_exclusive_group()
        base.add_from_neutron(source, "Ask neutron which ports exist.")
        source.add_argument(
            "--valid-ports",
            metavar="FILE",
            help="The output of 'openstack port list', run as an admin; - "
            "for standard input.",
        )
        parser.add_argument(
            "--min-age",
            type=base.seconds,
            default=_AN_HOUR,
            metavar="SECONDS",
            help="Keep what was plugged less than this long before the "
            "list was saved (default: %(default)s).",
        )
        parser.add_argument(
            "--remove", action="store_true", help="Remove the orphans."
        )

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        valid = None
        if args.valid_ports is not None:
            valid = port_list.read(args.valid_ports)
        elif not (args.from_neutron or self.host.settings.xenapi_url):
            raise exceptions.UsageError(
                "a stopped guest's port looks like an orphan: give "
                "--from-neutron or --valid-ports, or set xenapi_url"
            )
        snapshot = self.host.with_unused_networks(self.host.snapshot())
        if args.from_neutron:
            valid = gc.PortList.from_neutron(self.neutron(), snapshot)
        policy = gc.Policy(valid, args.min_age, time.time())
        if args.remove and not args.dry_run:
            return gc.remove(self.host, snapshot, policy)
        orphans = gc.orphans(snapshot, policy)
        return [Outcome(each, "orphan", policy.reason) for each in orphans]

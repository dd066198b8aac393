# SPDX-License-Identifier: Apache-2.0
"""``xenbridge unplug``."""

from __future__ import annotations

import argparse
import contextlib

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.ports import lookup, unplug


class Unplug(base.Action):
    """Remove the wiring of some ports, or of all."""

    EXAMPLE = "unplug --dry-run 0a1b2c3d"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_ports(parser, "With credentials, also a port's name.")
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
        access = Access.briefly(self.host.settings, self.app.options.os_cloud)
        port_ids = [
            port_id
            for word in args.ports
            for port_id in lookup.ports_or_name(snapshot, access, word)
        ]
        if args.all:
            port_ids = snapshot.port_ids
        elif args.instance is not None:
            port_ids = unplug.ports_of(snapshot, args.instance)
        outcomes = unplug.unplug(
            self.host,
            snapshot,
            port_ids,
            force=args.force,
            dry_run=args.dry_run,
        )
        return _with_bindings(outcomes, access)


def _with_bindings(outcomes: list[Outcome], access: Access) -> list[Outcome]:
    """Say which ports neutron still has bound here, if it can be asked."""
    done = {o.port for o in outcomes if o.port and not o.is_trouble}
    advice = {}
    if done and access.has_credentials():
        with contextlib.suppress(exceptions.XenbridgeError):
            neutron = access.client()
            advice = {
                port.id: f"it stays bound to {port.host}: to free it, run "
                f"'openstack port unset --host {port.id}'"
                for port in neutron.ports_with("id", done)
                if port.host == neutron.host
            }
    return [
        each._replace(
            detail="; ".join(filter(None, [each.detail, advice[each.port]]))
        )
        if each.port in advice
        else each
        for each in outcomes
    ]

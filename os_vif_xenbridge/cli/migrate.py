# SPDX-License-Identifier: Apache-2.0
"""``xenbridge migrate``, and the command that it runs on the target."""

from __future__ import annotations

import argparse
import functools
import os
import sys

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.migration import departure, receiver
from os_vif_xenbridge.xen import domains


class Migrate(base.Table):
    """Move a running xl or libvirt guest, and its ports, to another host."""

    COLUMNS = departure.Outcome._fields
    EXAMPLE = "migrate web1 xen2"
    TROUBLE = "a guest has stayed, or its move is not finished"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "guest",
            metavar="GUEST",
            help="The guest's name, UUID or domid. Leave it out with --all.",
        )
        parser.add_argument(
            "hosts",
            nargs="*",
            metavar="HOST",
            help="The target, as ssh knows it. Of several, each guest goes to "
            "the one with the most free memory.",
        )
        parser.add_argument(
            "--all", action="store_true", help="Every guest on this host."
        )
        base.add_dry_run(parser)

    def rows(self, args: argparse.Namespace) -> list[departure.Outcome]:
        guest = None if args.all else args.guest
        hosts = [args.guest, *args.hosts] if args.all else args.hosts
        if not hosts:
            raise exceptions.UsageError("give GUEST HOST, or --all HOST")
        for host in hosts:
            domains.require_host_name(host)
        if self.host.settings.xenapi_url:
            raise exceptions.UsageError(
                "XAPI manages this host: migrate its VMs with xe"
            )
        neutron = functools.cache(self.neutron)
        guests = departure.choose(guest)
        if args.all and (named := {g.name for g in guests} & {*hosts}):
            raise exceptions.UsageError(
                f"{min(named)} is a guest: give GUEST HOST, or --all HOST"
            )
        mover = departure.Mover(self.host, neutron, hosts, args.dry_run)
        outcomes = mover.move_all(guests)
        if any(outcome.is_trouble for outcome in outcomes):
            self.status = exits.TROUBLE
        return outcomes


class MigrateReceive(base.HostCommand):
    """Take a guest's ports. 'xenbridge migrate' runs this over ssh."""

    EXAMPLE = "migrate-receive"

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        with (
            os.fdopen(sys.stdin.fileno(), "rb", 0, closefd=False) as requests,
            os.fdopen(sys.stdout.fileno(), "wb", 0, closefd=False) as replies,
        ):
            receiver.serve(self.host, requests, replies)

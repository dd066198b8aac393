# SPDX-License-Identifier: Apache-2.0
"""What the commands share: a host to act on, and a way to report."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
import contextlib
from typing import Any, ClassVar

from cliff import command, lister

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import configuration, exits
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.wiring import USUAL_BRIDGE

PORT_HELP = "A port id, the start of one, or any of the NIC's devices."


class HostCommand(command.Command):
    host: Host
    status = exits.OK

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        self.add_arguments(parser)
        return parser

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        pass

    def get_epilog(self) -> str:
        # cliff's reads every installed distribution, for a credit line.
        return ""

    def run(self, parsed_args: argparse.Namespace) -> int:
        settings = configuration.load(self.app.options.config_file)
        with contextlib.closing(Host(settings)) as self.host:
            super().run(parsed_args)
        return self.status


class Table(HostCommand, lister.Lister):
    """A command whose output is rows."""

    COLUMNS: ClassVar[Sequence[str]]

    def rows(self, args: argparse.Namespace) -> Iterable[Sequence[object]]:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        # cliff would find this out only after the host had been changed.
        for name in parsed_args.columns:
            if name.lower() not in self.COLUMNS:
                raise exceptions.UsageError(
                    f"no column is called {name!r}: choose from "
                    + ", ".join(self.COLUMNS)
                )
        rows = self.rows(parsed_args)
        return self.COLUMNS, [cells(row, parsed_args) for row in rows]


class Action(Table):
    """A command that changes many ports, and reports on each."""

    COLUMNS = Outcome._fields

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_dry_run(parser)

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        raise NotImplementedError

    def rows(self, args: argparse.Namespace) -> list[Outcome]:
        outcomes = self.outcomes(args)
        if any(outcome.is_trouble for outcome in outcomes):
            self.status = exits.TROUBLE
        return outcomes


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="Say what would be done, and change nothing.",
    )


def add_bridge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bridge",
        help=f"Neutron's integration bridge (default: {USUAL_BRIDGE}).",
    )


def add_ports(parser: argparse.ArgumentParser, more_help: str = "") -> None:
    parser.add_argument(
        "ports", nargs="*", metavar="PORT", help=f"{PORT_HELP} {more_help}"
    )


def cells(row: Iterable[object], args: argparse.Namespace) -> list[object]:
    """Keep lists and nulls for JSON and YAML, and spell them for the rest."""
    if args.formatter in ("json", "yaml"):
        return list(row)
    return [_spelt(value) for value in row]


def _spelt(value: object) -> object:
    if isinstance(value, list):
        return ",".join(value)
    return "" if value is None else value

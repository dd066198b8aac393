# SPDX-License-Identifier: Apache-2.0
"""What the commands share: a host to act on, and a way to report."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
import contextlib
import logging
import time
from typing import Any, ClassVar, NamedTuple

from cliff import command, lister

from os_vif_xenbridge import exceptions, host, wiring
from os_vif_xenbridge.cli import configuration, exits, inventory

LOG = logging.getLogger(__name__)

FAILED = "failed"
SKIPPED = "skipped"
PORT_HELP = "A port id, the start of one, or any of the NIC's devices."

# Calls that overlap share their OVSDB transactions.
_PORTS_AT_ONCE = 16
_PROGRESS_EVERY_SECONDS = 2


class HostCommand(command.Command):
    host: host.Host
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
        with contextlib.closing(host.Host(settings)) as self.host:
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
                raise exits.UsageError(
                    f"no column is called {name!r}: choose from "
                    + ", ".join(self.COLUMNS)
                )
        rows = self.rows(parsed_args)
        return self.COLUMNS, [cells(row, parsed_args) for row in rows]


class Outcome(NamedTuple):
    result: str
    detail: str = ""


class Action(Table):
    """A command that changes many ports, and reports on each."""

    COLUMNS = ("port", *Outcome._fields)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_dry_run(parser)

    def carry_out(
        self, steps: Mapping[str, Callable[[], Outcome]]
    ) -> list[tuple[str | None, str, str]]:
        """Run each port's step, whatever becomes of the others."""
        pool = futures.ThreadPoolExecutor(_PORTS_AT_ONCE)
        try:
            started = {p: pool.submit(_attempt, s) for p, s in steps.items()}
            _show_progress(list(started.values()))
        finally:
            # After Ctrl-C, finish what is begun and begin nothing more.
            pool.shutdown(cancel_futures=True)
        outcomes = {port: step.result() for port, step in started.items()}
        if any(o.result in (FAILED, SKIPPED) for o in outcomes.values()):
            self.status = exits.TROUBLE
        return [(port, *outcome) for port, outcome in outcomes.items()]


def _attempt(step: Callable[[], Outcome]) -> Outcome:
    try:
        return step()
    except exceptions.XenbridgeError as error:
        return Outcome(FAILED, str(error))


def _show_progress(steps: Sequence[futures.Future[Outcome]]) -> None:
    started = time.monotonic()
    while left := futures.wait(steps, _PROGRESS_EVERY_SECONDS).not_done:
        LOG.info(
            "%d of %d ports done after %.0f s",
            len(steps) - len(left),
            len(steps),
            time.monotonic() - started,
        )


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="Say what would be done, and change nothing.",
    )


def add_bridge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bridge",
        help=f"Neutron's integration bridge (default: {wiring.USUAL_BRIDGE}).",
    )


def integration_bridge(found: inventory.Inventory, name: str | None) -> str:
    """Refuse a mistyped bridge, on which there would be nothing to find."""
    if name is None:
        return wiring.USUAL_BRIDGE
    deadline = inventory.deadline(found.host)
    if not found.host.switch.read(lambda view: view.bridge(name), deadline):
        raise exits.UsageError(f"Open vSwitch has no bridge {name!r}")
    return name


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

# SPDX-License-Identifier: Apache-2.0
"""What the commands share: a host to act on, and a way to report."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator, Sequence
import contextlib
from typing import TYPE_CHECKING, Any, ClassVar

from cliff import command, lister

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import exits
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE
from os_vif_xenbridge.neutron import view
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.ports import lookup
from os_vif_xenbridge.reconcile import survey
from os_vif_xenbridge.reconcile.survey import Survey

if TYPE_CHECKING:
    from os_vif_xenbridge.pool.view import View


class Command(command.Command):
    EXAMPLE: ClassVar[str]
    TROUBLE: ClassVar[str] = ""
    """The meaning of exit status 1, if the command uses it."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        self.add_arguments(parser)
        return parser

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        pass

    def get_epilog(self) -> str:
        statuses = {
            exits.OK: "all is well",
            exits.TROUBLE: self.TROUBLE,
            exits.BAD_USAGE: "a bad argument or option; nothing was changed",
            exits.COULD_NOT_LOOK: "a service is out of reach, or failed",
        }
        lines = [
            f"  {code}  {text}" for code, text in statuses.items() if text
        ]
        example = f"example:\n  xenbridge {self.EXAMPLE}"
        return "\n".join([example, "", "exit status:", *lines])


class HostCommand(Command):
    COVERS_POOL: ClassVar[bool] = False
    """On a pool's control machine, it looks at every member."""

    host: Host
    pool: View | None = None
    status = exits.OK

    def run(self, parsed_args: argparse.Namespace) -> int:
        with self.opened():
            super().run(parsed_args)
        return self.status

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        settings = files.load(self.app.options.config_file)
        with contextlib.ExitStack() as stack:
            self.host = stack.enter_context(contextlib.closing(Host(settings)))
            if self.COVERS_POOL and files.POOL_FILE.exists():
                # Most hosts have no pool, and each command would pay for this.
                from os_vif_xenbridge.pool import config
                from os_vif_xenbridge.pool.view import opened

                if stored := config.load():
                    self.pool = stack.enter_context(opened(stored, settings))
            yield

    def members(self) -> Iterator[tuple[str, ...]]:
        """Make each member the `host` in turn, and yield its column."""
        if self.pool is None:
            yield ()
            return
        for member, host in self.pool.hosts.items():
            self.host = host
            yield (member.host,)

    def neutron(self) -> Neutron:
        return Access(self.host.settings, self.app.options.os_cloud).client()

    def survey(
        self, args: argparse.Namespace, bridge: str | None = None
    ) -> Survey:
        """Look at the whole host, and ask neutron if `args` says so."""
        host, settings, answers = self.host, self.host.settings, None
        snapshot = host.inspect(survey.snapshot_on(host, bridge))
        if args.from_neutron:
            port_ids = {*snapshot.nics, *snapshot.lost}
            answers = view.of_host(self.neutron(), settings, port_ids)
        return survey.for_operator(snapshot, settings, answers)


class Table(HostCommand, lister.Lister):
    """A command whose output is rows."""

    COLUMNS: ClassVar[Sequence[str]]

    def rows(self, args: argparse.Namespace) -> Iterable[Sequence[object]]:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        # cliff would find this out only after the host had been changed.
        columns = [*self.COLUMNS, *["member"] * bool(self.pool)]
        for name in parsed_args.columns:
            if name.lower() not in columns:
                raise exceptions.UsageError(
                    f"no column is called {name!r}: choose from "
                    + ", ".join(columns)
                )
        rows = self.rows(parsed_args)
        return columns, [cells(row, parsed_args) for row in rows]


class Action(Table):
    """A command that changes many ports, and reports on each."""

    COLUMNS: ClassVar[Sequence[str]] = Outcome._fields
    TROUBLE = "a port was skipped, or could not be changed"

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


def add_from_neutron(parser: argparse._ActionsContainer, purpose: str) -> None:
    parser.add_argument(
        "--from-neutron",
        action="store_true",
        help=f"{purpose} Needs credentials.",
    )


def seconds(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def add_bridge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bridge",
        help=f"Neutron's integration bridge (default: {DEFAULT_BRIDGE}).",
    )


def add_ports(parser: argparse.ArgumentParser, more_help: str = "") -> None:
    parser.add_argument(
        "ports", nargs="*", metavar="PORT", help=f"{lookup.HELP} {more_help}"
    )


def cells(row: Iterable[object], args: argparse.Namespace) -> list[object]:
    """Format a row. Only JSON and YAML keep lists and nulls."""
    if args.formatter in ("json", "yaml"):
        return list(row)
    return [_as_text(value) for value in row]


def _as_text(value: object) -> object:
    if isinstance(value, list):
        return ",".join(value)
    return "" if value is None else value

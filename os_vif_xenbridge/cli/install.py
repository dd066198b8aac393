# SPDX-License-Identifier: Apache-2.0
"""``xenbridge install``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
import contextlib
import pathlib
from typing import Any

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.ops import batch, install, monitor


class Install(base.Table):
    """Install the hotplug script, and have guests start after Open vSwitch."""

    COLUMNS = install.FileOutcome._fields
    EXAMPLE = "install --dry-run"
    TROUBLE = "a file was skipped, or could not be changed"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_dry_run(parser)
        parser.add_argument(
            "--remove", action="store_true", help="Take it all away again."
        )
        parser.add_argument(
            "--monitor",
            nargs="?",
            const=monitor.DEBIANS_DIRECTORY,
            metavar="DIR",
            help="Also have a timer write check's metrics to node_exporter's "
            "textfile directory (default: %(const)s).",
        )
        parser.add_argument(
            "--root",
            metavar="DIR",
            help="Put the files below this directory, as for a package, and "
            "leave the running system alone.",
        )

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        # This command needs neither the options nor the host.
        yield

    def rows(self, args: argparse.Namespace) -> Any:
        if "" in (args.root, args.monitor):
            raise exceptions.UsageError("a directory's name is empty")
        root, files = pathlib.Path(args.root or "/"), install.files()
        if args.monitor or args.remove:
            directory = args.monitor or monitor.DEBIANS_DIRECTORY
            files += monitor.files(directory, self.app.options.config_file)
        outcomes = install.apply(files, root, args.remove, args.dry_run)
        if args.root is None:
            _tell_systemd(outcomes)
        if any(
            each.result in (batch.FAILED, batch.SKIPPED) for each in outcomes
        ):
            self.status = exits.TROUBLE
        return outcomes


def _tell_systemd(outcomes: list[install.FileOutcome]) -> None:
    results = {pathlib.Path(each.path).name: each.result for each in outcomes}
    if results.get(monitor.TIMER) == "removed":
        install.systemctl("stop", monitor.TIMER)
    if {each.result for each in outcomes} & {"installed", "removed"}:
        install.systemctl("daemon-reload")
    if results.get(monitor.TIMER) == "installed":
        install.systemctl("start", monitor.TIMER)

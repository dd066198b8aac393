# SPDX-License-Identifier: Apache-2.0
"""``xenbridge install``."""

from __future__ import annotations

import argparse
import pathlib
from typing import Any

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.hotplug import install
from os_vif_xenbridge.ops import batch


class Install(base.Table):
    """Install the hotplug script, and have guests start after Open vSwitch."""

    COLUMNS = install.Outcome._fields
    EXAMPLE = "install --dry-run"
    TROUBLE = "a file was skipped, or could not be changed"
    NEEDS_HOST = False

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_dry_run(parser)
        parser.add_argument(
            "--remove", action="store_true", help="Take it all away again."
        )
        parser.add_argument(
            "--root",
            metavar="DIR",
            help="Put the files below this directory, as for a package, and "
            "leave the running system alone.",
        )

    def rows(self, args: argparse.Namespace) -> Any:
        if args.root == "":
            raise exceptions.UsageError("--root is empty")
        root = pathlib.Path(args.root or "/")
        outcomes = install.apply(
            install.files(), root, args.remove, args.dry_run
        )
        results = {outcome.result for outcome in outcomes}
        if results & {"installed", "removed"} and args.root is None:
            install.systemctl("daemon-reload")
        if results & {batch.FAILED, batch.SKIPPED}:
            self.status = exits.TROUBLE
        return outcomes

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
from os_vif_xenbridge.health import metrics
from os_vif_xenbridge.install import apparmor, old_autostart, scripts, units
from os_vif_xenbridge.model.outcomes import FAILED, SKIPPED
from os_vif_xenbridge.xen import domains


class Install(base.Table):
    """Install the hotplug script, and install and start the daemon."""

    COLUMNS = scripts.FileOutcome._fields
    EXAMPLE = "install --dry-run"
    TROUBLE = "a file could not be changed, or the daemon did not start"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_dry_run(parser)
        parser.add_argument(
            "--remove", action="store_true", help="Take it all away again."
        )
        parser.add_argument(
            "--monitor",
            nargs="?",
            const=metrics.DEBIANS_DIRECTORY,
            metavar="DIR",
            help="Make the daemon create this directory and write its metrics "
            "there for node_exporter (default: %(const)s).",
        )
        parser.add_argument(
            "--root",
            metavar="DIR",
            help="Put the files below this directory, as for an image, and "
            "leave the running system alone.",
        )

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        # This command needs neither the options nor the host.
        yield

    def rows(self, args: argparse.Namespace) -> Any:
        if "" in (args.root, args.monitor):
            raise exceptions.UsageError("a directory's name is empty")
        root = pathlib.Path(args.root or "/")
        textfile = args.monitor and metrics.textfile(args.monitor)
        daemon = units.command(root, self.app.options.config_file, textfile)
        is_live = args.root is None and not args.dry_run
        has_package = scripts.has_package(root)
        if has_package and args.remove:
            raise exceptions.UsageError("run 'apt remove os-vif-xenbridge'")
        if is_live:
            units.stop(with_daemon=args.remove)
        is_new_to_libvirt = not (root / scripts.LIBVIRT_HOOK).exists()
        files = units.files(daemon, root)
        if not has_package:
            files = scripts.programs() + scripts.drop_ins() + files
        outcomes = scripts.apply(files, root, args.remove, args.dry_run)
        outcomes += scripts.apply(
            units.old_files(root), root, remove=True, dry_run=args.dry_run
        )
        # The package gives libvirt that rule in a file of its own.
        removes_rule = args.remove or has_package
        outcomes += apparmor.apply(root, removes_rule, args.dry_run, is_live)
        if args.root is None and not args.remove:
            outcomes += old_autostart.put_back(args.dry_run)
        if is_live:
            units.systemctl("daemon-reload")
            if not args.remove:
                outcomes.append(units.start(daemon))
                if is_new_to_libvirt and domains.has_libvirt():
                    units.restart_libvirt()
        if any(each.result in (FAILED, SKIPPED) for each in outcomes):
            self.status = exits.TROUBLE
        return outcomes

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge``: its global options, its commands and its exit status."""

from __future__ import annotations

from collections.abc import Sequence
import importlib
from importlib import metadata
import logging
import sys
from typing import Any
import warnings

from cliff import app, commandmanager

from os_vif_xenbridge.cli import exits

COMMANDS = {
    "adopt": "adopt:Adopt",
    "attach": "attach:Attach",
    "check": "check:Check",
    "credential": "credential:Credential",
    "daemon": "daemon:Daemon",
    "demo": "demo:Demo",
    "detach": "attach:Detach",
    "gc": "gc:Gc",
    "install": "install:Install",
    "list": "list:List",
    "migrate": "migrate:Migrate",
    "migrate-receive": "migrate:MigrateReceive",
    "plug": "plug:Plug",
    "pool remove": "pool:Remove",
    "pool setup": "pool:Setup",
    "repair": "repair:Repair",
    "show": "list:Show",
    "status": "status:Status",
    "take-over": "take_over:TakeOver",
    "unplug": "unplug:Unplug",
    "why": "why:Why",
}


class Xenbridge(app.App):
    NAME = "xenbridge"
    LOG = logging.getLogger(__name__)
    CONSOLE_MESSAGE_FORMAT = "xenbridge: %(message)s"

    def __init__(self) -> None:
        commands = commandmanager.CommandManager(f"{__package__}.commands")
        for name, target in COMMANDS.items():
            # An entry point is imported only when its command is run.
            commands.commands[name] = metadata.EntryPoint(
                name, f"{__package__}.{target}", self.NAME
            )
        super().__init__(
            "Show, check and repair the wiring of a Xen host's guest NICs.",
            metadata.version("os-vif-xenbridge"),
            commands,
            deferred_help=True,
        )
        self._error: BaseException | None = None

    def build_option_parser(self, *args: Any, **kwargs: Any) -> Any:
        parser = super().build_option_parser(*args, **kwargs)
        # It sees the commands' flags too, and must not take one for its own.
        parser.allow_abbrev = False
        parser.add_argument(
            "--config-file",
            action="append",
            default=[],
            metavar="FILE",
            help="Read [os_vif_xenbridge] from this file; may be repeated. "
            "The default is nova-compute's configuration and then "
            "/etc/xenbridge/xenbridge.conf, where they exist.",
        )
        parser.add_argument(
            "--os-cloud",
            metavar="NAME",
            help="To ask neutron: the entry of clouds.yaml to use, in place "
            "of the OS_* variables.",
        )
        return parser

    def configure_logging(self) -> None:
        super().configure_logging()
        if self.options.verbose_level > 1 or self.options.debug:
            return
        # oslo.privsep logs its start-up at INFO.
        root = logging.getLogger()
        root.setLevel(logging.WARNING)
        logging.getLogger("os_vif_xenbridge").setLevel(logging.INFO)
        for handler in root.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(_is_for_the_terminal)
                if self.options.verbose_level:
                    # The option debug is read later, and sets our logger.
                    handler.setLevel(logging.DEBUG)

    def interact(self) -> None:
        # An interactive shell would hang a script that forgot the command.
        self.parser.error("name a command; 'xenbridge --help' lists them")

    def run_subcommand(self, argv: list[str]) -> int:
        status = super().run_subcommand(argv)
        # cliff answers every error with 1, which here means a finding.
        return exits.for_error(self._error) if self._error else status

    def clean_up(
        self, cmd: object, result: int, err: BaseException | None
    ) -> None:
        self._error = err


def _is_for_the_terminal(record: logging.LogRecord) -> bool:
    """Drop the summary of a change, which the table already has."""
    logger = logging.getLogger(record.name)
    return (
        not record.name.startswith("os_vif_xenbridge.host.")
        or record.levelno > logging.INFO
        or logger.isEnabledFor(logging.DEBUG)
    )


def _import_ovs_without_eventlet() -> None:
    """Keep ovs from importing eventlet just to learn that it is not in use.

    That would be a third of the command's start-up.
    """
    if "eventlet" not in sys.modules:
        sys.modules["eventlet"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("ovs.poller")
        finally:
            del sys.modules["eventlet"]


def main(argv: Sequence[str] | None = None) -> int:
    if not sys.warnoptions:
        # An operator cannot fix the libraries' deprecation warnings.
        warnings.simplefilter("ignore")
    _import_ovs_without_eventlet()
    return Xenbridge().run(list(sys.argv[1:] if argv is None else argv))

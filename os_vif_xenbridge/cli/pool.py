# SPDX-License-Identifier: Apache-2.0
"""``xenbridge pool setup`` and ``xenbridge pool remove``."""

from __future__ import annotations

import argparse
import getpass
import pathlib
import re
import sys
from typing import Any

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.host import gates
from os_vif_xenbridge.install import scripts, units
from os_vif_xenbridge.model.outcomes import FAILED, SKIPPED
from os_vif_xenbridge.neutron import credentials
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.pool import config

_COLUMNS = "subject", "result", "detail"
_ROOT = pathlib.Path("/")
_ADDRESS = re.compile(r"(?:https?://|root@)?(\w[\w.:-]*)/?", re.ASCII)
_PHYSNET = re.compile(r"\s*([\w.-]+)\s*[=:]\s*(\S.*?)\s*", re.ASCII)


class Setup(base.Table):
    """Give an XCP-ng pool neutron's networks and security groups."""

    COLUMNS = _COLUMNS
    EXAMPLE = "pool setup 192.0.2.11 --physnet physnet=xenbr0"
    TROUBLE = "a member could not be set up"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "address", metavar="ADDRESS", help="Any member of the pool."
        )
        parser.add_argument(
            "--physnet",
            action="append",
            default=[],
            metavar="NAME=NETWORK",
            help="One of neutron's physical networks, and the name, bridge or "
            "UUID of the XAPI network that has its NICs; may be repeated. "
            "A later run keeps those that are not given.",
        )

    def rows(self, args: argparse.Namespace) -> Any:
        # The help imports this module, also where XenAPI is missing.
        from os_vif_xenbridge.pool import checks, networks, setup

        address, physnets = _address(args.address), _physnets(args.physnet)
        settings, options = self.host.settings, self.app.options
        before = config.load()
        cloud = credentials.chosen_cloud(
            options.os_cloud, (before and before.cloud) or settings.os_cloud
        )
        checks.require_control_machine(settings)
        neutron = Access(settings, cloud).client()
        neutron.networks("tags", [networks.TAG])
        steps = setup.Setup(settings, neutron, _ask).run(
            address, physnets, cloud
        )
        daemon = units.command(_ROOT, options.config_file, None)
        outcomes = scripts.apply(_files(daemon), _ROOT, False, False)
        units.systemctl("daemon-reload")
        rows = *steps, *outcomes, units.start(daemon)
        if any(result in (FAILED, SKIPPED) for _, result, _ in rows):
            self.status = exits.TROUBLE
        return rows


class Remove(base.Table):
    """Undo 'pool setup', once no VM has a NIC on neutron's networks."""

    COLUMNS = _COLUMNS
    EXAMPLE = "pool remove"
    TROUBLE = "a VM still has such a NIC"

    def rows(self, args: argparse.Namespace) -> Any:
        from os_vif_xenbridge.pool import setup, view

        if (pool := config.load()) is None:
            return []
        settings = self.host.settings
        with view.opened(pool, settings) as found:
            setup.require_unused(found)
            neutron = Access(
                settings, self.app.options.os_cloud or pool.cloud
            ).client()
            units.stop(with_daemon=True)
            if gates.has_daemon():
                raise exceptions.ConflictError("stop 'xenbridge daemon' first")
            steps = list(setup.remove(found, neutron))
        outcomes = scripts.apply(_files([]), _ROOT, True, False)
        units.systemctl("daemon-reload")
        return *steps, *outcomes


def _files(daemon: list[str]) -> list[scripts.File]:
    return [*units.files(daemon, _ROOT), units.FOR_A_POOL]


def _ask(prompt: str) -> str:
    if sys.stdin.isatty():
        return getpass.getpass(prompt)
    return sys.stdin.readline().rstrip("\r\n")


def _address(text: str) -> str:
    if found := _ADDRESS.fullmatch(text.strip()):
        return found[1].lower()
    raise exceptions.UsageError(f"{text!r} is not a host name or an address")


def _physnets(arguments: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in arguments:
        if (pair := _PHYSNET.fullmatch(text)) is None:
            raise exceptions.UsageError(
                f"--physnet {text!r} is not NAME=NETWORK"
            )
        if found.setdefault(pair[1], pair[2]) != pair[2]:
            raise exceptions.UsageError(f"--physnet {pair[1]} is given twice")
    return found

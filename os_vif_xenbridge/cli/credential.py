# SPDX-License-Identifier: Apache-2.0
"""``xenbridge credential``."""

from __future__ import annotations

import argparse
import json
import os
import pathlib
import socket

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.neutron import (
    application_credential,
    connection,
    credentials,
    rights,
)

_SECONDS = 60


class Credential(base.Command):
    """Give this host an application credential with the least rights."""

    EXAMPLE = "credential --watch-only"
    TROUBLE = "the file exists, or cannot be written"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        kind = parser.add_mutually_exclusive_group()
        for flag, requests, purpose in (
            ("--watch-only", rights.WATCH, "It may change nothing."),
            ("--pool", rights.POOL, "For a pool's control machine."),
        ):
            kind.add_argument(
                flag,
                dest="requests",
                action="store_const",
                const=requests,
                default=rights.HOST,
                help=purpose,
            )
        parser.add_argument(
            "--host",
            default=socket.gethostname(),
            help="The host to name it after (default: this one).",
        )
        parser.add_argument(
            "--output",
            default=credentials.FILE,
            metavar="FILE",
            help="The new file to keep it in (default: %(default)s).",
        )
        parser.add_argument(
            "--print",
            choices=["rules", "policy"],
            help="Create nothing. Print its access rules, or the lines that "
            "neutron's policy needs.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        requests, out = parsed_args.requests, self.app.stdout
        if parsed_args.print == "policy":
            out.write(rights.policy(is_pool=requests == rights.POOL))
        elif parsed_args.print:
            print(json.dumps(rights.access_rules(requests)), file=out)
        else:
            self._create(pathlib.Path(parsed_args.output), parsed_args)

    def _create(self, path: pathlib.Path, args: argparse.Namespace) -> None:
        login = connection.connect(self.app.options.os_cloud, _SECONDS)
        try:
            # First, since keystone shows the secret only once.
            path.parent.mkdir(parents=True, exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(path, flags, 0o600)
        except OSError as error:
            raise exceptions.ConflictError(
                f"cannot create {path}: {error.strerror}. Move an old one "
                "away, or give --output"
            ) from None
        with open(descriptor, "w") as file:
            try:
                file.write(
                    application_credential.create(
                        login, args.host, args.requests
                    )
                )
            except BaseException:
                path.unlink()
                raise

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge take-over``."""

from __future__ import annotations

import argparse

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.migration import takeover
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.neutron.access import Access


class TakeOver(base.Action):
    """Take a guest's ports from a dead host, and let the guest start here."""

    EXAMPLE = "take-over web1"
    TROUBLE = "the other host still runs the guest, or a port was not bound"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "guest",
            metavar="GUEST",
            help="The guest's name. It must run on no other host.",
        )
        parser.add_argument(
            "ports",
            nargs="*",
            metavar="PORT",
            help="The ids of its ports, if its file is neither in /etc/xen "
            "nor libvirt's.",
        )
        super().add_arguments(parser)

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        settings, port_ids = self.host.settings, [*map(str.lower, args.ports)]
        if settings.xenapi_url:
            raise exceptions.UsageError(
                "XAPI manages this host: a port follows its VM by itself"
            )
        for port_id in port_ids:
            if not naming.UUID.fullmatch(port_id):
                raise exceptions.UsageError(f"{port_id!r} is not a port's id")
        access = Access(settings, self.app.options.os_cloud)
        job = takeover.Takeover(
            access, args.guest, settings.timeout, args.dry_run
        )
        return job.run(port_ids)

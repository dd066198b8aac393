# SPDX-License-Identifier: Apache-2.0
"""``xenbridge attach`` and ``xenbridge detach``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
import contextlib

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.install import script_status
from os_vif_xenbridge.model.outcomes import Outcome
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.ports import attach, binding, lookup
from os_vif_xenbridge.ports.new_port import NewPort
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.xen import toolstacks

# One lock for all guests, since a stopped one has no UUID.
_LOCK = "00000000-0000-0000-0000-000000000000"


class _OnAGuest(base.Action):
    TROUBLE = "the port is another's, or the guest's file needs your edit"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "guest",
            metavar="GUEST",
            help="An xl or libvirt guest's name; or if it runs, its UUID or "
            "domid.",
        )

    @contextlib.contextmanager
    def nics(self, args: argparse.Namespace) -> Iterator[attach.Nics]:
        settings = self.host.settings
        if settings.xenapi_url:
            raise exceptions.UsageError(
                "XAPI manages this host: use 'xenbridge plug --from-neutron'"
            )
        neutron = self.neutron()
        # Two edits of one file would lose a NIC.
        with notes.locked(
            _LOCK, 4 * settings.timeout, "another attach or detach"
        ):
            guest = toolstacks.find(args.guest)
            yield attach.Nics(self.host, neutron, guest, args.dry_run)


class Attach(_OnAGuest):
    """Give a guest a NIC on a neutron network, now and at each start."""

    EXAMPLE = "attach web1 --network tenant --security-group web"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        source = parser.add_mutually_exclusive_group(required=True)
        source.add_argument(
            "--network", metavar="NET", help="Make a port on this network."
        )
        source.add_argument("--port", help="Take this port, by name or id.")
        parser.add_argument(
            "--security-group",
            action="extend",
            nargs="+",
            default=[],
            metavar="GROUP",
            help="The new port's groups (default: its project's default).",
        )
        parser.add_argument(
            "--project",
            help="The new port's project (default: the network's). The "
            "credential of 'xenbridge credential' needs its id.",
        )

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        if args.port is not None and (args.security_group or args.project):
            raise exceptions.UsageError(
                "--security-group and --project need --network"
            )
        if not script_status.is_installed():
            raise exceptions.UsageError(
                "Xen lacks the hotplug script: run 'xenbridge install'"
            )
        with self.nics(args) as nics:
            if args.port is not None:
                return nics.attach(binding.existing(nics.neutron, args.port))
            return nics.attach_new(
                NewPort(args.network, args.security_group, args.project)
            )


class Detach(_OnAGuest):
    """Take a NIC from a guest. Delete its port if attach has made it."""

    EXAMPLE = "detach web1 fa:16:3e:00:00:01"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "port",
            metavar="PORT",
            help="The port's id, the start of that, its name or MAC address.",
        )

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        access = Access(self.host.settings, self.app.options.os_cloud)
        with self.nics(args) as nics:
            port_id, *others = port_ids = lookup.ports_or_name(
                self.host.snapshot(), access, args.port
            )
            if others:
                raise exceptions.UsageError(
                    f"{args.port!r} has ports {', '.join(port_ids)}: name one"
                )
            return [nics.detach(port_id)]

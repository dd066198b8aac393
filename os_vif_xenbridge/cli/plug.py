# SPDX-License-Identifier: Apache-2.0
"""``xenbridge plug`` and ``xenbridge unplug``, for xl and libvirt hosts."""

from __future__ import annotations

import argparse
import functools
import logging

from os_vif_xenbridge import backend, config, exceptions, naming
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.ops import unplug
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.wiring import USUAL_BRIDGE, Kind, Wiring

LOG = logging.getLogger(__name__)


class Plug(base.HostCommand):
    """Give a NIC its interim bridge, and neutron its port."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        required = functools.partial(add, required=True)
        required("--port", metavar="ID", help="The neutron port's id.")
        required("--instance", metavar="ID", help="The guest's UUID.")
        required("--mac", help="The port's MAC address.")
        add("--name", default="", help="The guest's name in xl or XAPI.")
        add(
            "--bridge",
            help=f"The integration bridge (default: {USUAL_BRIDGE}).",
        )
        add(
            "--linux-bridge",
            metavar="BRIDGE",
            help="The network's Linux bridge, for the linuxbridge agent. "
            "Together with --bridge, the qbr bridge of a hybrid plug.",
        )
        add("--mtu", type=int, help="The default is network_device_mtu.")
        add(
            "--print",
            choices=_STANZAS,
            help="Print what belongs in the guest's configuration.",
        )
        base.add_dry_run(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        wiring = _wiring_from(parsed_args, self.host.settings)
        if parsed_args.dry_run:
            for difference in self.host.rehearse(wiring):
                LOG.info("would mend: %s", difference)
        else:
            self.host.plug(wiring)
        if parsed_args.print:
            print(_STANZAS[parsed_args.print](wiring), file=self.app.stdout)


def _wiring_from(
    args: argparse.Namespace, settings: config.Settings
) -> Wiring:
    if not args.name.isprintable():
        raise exceptions.UsageError(
            f"--name {args.name!r} holds an unprintable character"
        )
    kind = Kind.OVS
    bridge = USUAL_BRIDGE if args.bridge is None else args.bridge
    if args.linux_bridge is not None:
        kind = Kind.HYBRID if args.bridge else Kind.LINUX_BRIDGE
    return settings.wiring(
        kind,
        args.port,
        args.instance,
        args.mac,
        mtu=args.mtu,
        instance_name=args.name,
        integration_bridge="" if kind is Kind.LINUX_BRIDGE else bridge,
        linux_bridge=args.linux_bridge or "",
        vif_name=naming.device_name("tap", args.port.lower()),
    )


def _script(wiring: Wiring) -> str:
    return "vif-openvswitch" if wiring.kind is Kind.OVS else "vif-bridge"


def _for_xl(wiring: Wiring) -> str:
    return (
        f'vif = ["mac={wiring.mac},bridge={wiring.interim_bridge},'
        f'script={_script(wiring)},mtu={wiring.mtu}"]'
    )


def _for_libvirt(wiring: Wiring) -> str:
    # A <virtualport> would give the guest's devices an iface-id of their own.
    return (
        "<interface type='bridge'>\n"
        f"  <mac address='{wiring.mac}'/>\n"
        f"  <source bridge='{wiring.interim_bridge}'/>\n"
        f"  <script path='{_script(wiring)}'/>\n"
        "</interface>"
    )


_STANZAS = {"xl": _for_xl, "libvirt": _for_libvirt}


class Unplug(base.Action):
    """Remove the wiring of some ports, or of all."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_ports(parser)
        parser.add_argument(
            "--all",
            action="store_true",
            help="Every port on this host, those of running guests too.",
        )

    def outcomes(self, args: argparse.Namespace) -> list[Outcome]:
        if bool(args.ports) == args.all:
            raise exceptions.UsageError(
                "name the ports to unplug, or give --all"
            )
        snapshot = self.host.snapshot(without=[backend.Part.XAPI])
        return unplug.unplug(self.host, snapshot, args.ports, args.dry_run)

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge plug``, for xl and libvirt hosts."""

from __future__ import annotations

import argparse
import functools
import logging

from os_vif_xenbridge.cli import base
from os_vif_xenbridge.ops import plug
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
        add("--name", help="The guest's name in xl or XAPI.")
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
        add("--mtu", type=int, help="A new port gets network_device_mtu.")
        add(
            "--print",
            choices=_STANZAS,
            help="Print what belongs in the guest's configuration.",
        )
        base.add_dry_run(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        request = plug.Request(
            port_id=parsed_args.port,
            instance_id=parsed_args.instance,
            mac=parsed_args.mac,
            name=parsed_args.name,
            mtu=parsed_args.mtu,
            bridge=parsed_args.bridge,
            linux_bridge=parsed_args.linux_bridge,
        )
        wiring = plug.wiring_for(self.host, request)
        if parsed_args.dry_run:
            for difference in self.host.rehearse(wiring):
                LOG.info("would mend: %s", difference)
        else:
            self.host.plug(wiring)
        if parsed_args.print:
            print(_STANZAS[parsed_args.print](wiring), file=self.app.stdout)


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

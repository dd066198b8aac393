# SPDX-License-Identifier: Apache-2.0
"""``xenbridge plug`` and ``xenbridge unplug``, for xl and libvirt hosts."""

from __future__ import annotations

import argparse
import functools
import logging
from typing import Any

from os_vif_xenbridge import backend, config, exceptions, wiring
from os_vif_xenbridge.cli import base, exits, inventory

LOG = logging.getLogger(__name__)


class Plug(base.HostCommand):
    """Give a NIC its interim bridge, and neutron its port."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        required = functools.partial(add, required=True, type=str.lower)
        required("--port", metavar="ID", help="The neutron port's id.")
        required("--instance", metavar="ID", help="The guest's UUID.")
        required("--mac", help="The port's MAC address.")
        add("--name", default="", help="The guest's name in xl or XAPI.")
        add(
            "--bridge",
            help=f"The integration bridge (default: {wiring.USUAL_BRIDGE}).",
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
        nic = _wiring_from(parsed_args, self.host.settings)
        if parsed_args.dry_run:
            self._rehearse(nic)
        else:
            self.host.plug(nic)
        if parsed_args.print:
            print(_STANZAS[parsed_args.print](nic), file=self.app.stdout)

    def _rehearse(self, nic: wiring.Wiring) -> None:
        nic = self.host.as_plugged(nic, inventory.deadline(self.host))
        differences = inventory.compare(self.host, [nic])[nic.port_id]
        backend.require_mendable(differences)
        for difference in differences:
            LOG.info("would mend %s", difference)


def _wiring_from(
    args: argparse.Namespace, settings: config.Settings
) -> wiring.Wiring:
    fields: dict[str, Any]
    if args.linux_bridge is None:
        fields = {
            "kind": wiring.Kind.OVS,
            "instance_name": args.name,
            "link_type": wiring.LinkType(settings.link_type),
        }
    else:
        kind = wiring.Kind.HYBRID if args.bridge else wiring.Kind.LINUX_BRIDGE
        fields = {"kind": kind, "linux_bridge": args.linux_bridge}
    if fields["kind"] is not wiring.Kind.LINUX_BRIDGE:
        fields["integration_bridge"] = (
            wiring.USUAL_BRIDGE if args.bridge is None else args.bridge
        )
    if not args.name.isprintable():
        raise exits.UsageError(
            f"--name {args.name!r} holds an unprintable character"
        )
    return wiring.Wiring(
        port_id=args.port,
        iface_id=args.port,
        instance_id=args.instance,
        mac=args.mac,
        mtu=settings.network_device_mtu if args.mtu is None else args.mtu,
        vif_name=wiring.device_name("tap", args.port),
        isolate=settings.isolate_vif,
        **fields,
    )


def _script(nic: wiring.Wiring) -> str:
    return "vif-openvswitch" if nic.kind is wiring.Kind.OVS else "vif-bridge"


def _for_xl(nic: wiring.Wiring) -> str:
    return (
        f'vif = ["mac={nic.mac},bridge={nic.interim_bridge},'
        f'script={_script(nic)},mtu={nic.mtu}"]'
    )


def _for_libvirt(nic: wiring.Wiring) -> str:
    # A <virtualport> would give the guest's devices an iface-id of their own.
    return (
        "<interface type='bridge'>\n"
        f"  <mac address='{nic.mac}'/>\n"
        f"  <source bridge='{nic.interim_bridge}'/>\n"
        f"  <script path='{_script(nic)}'/>\n"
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

    def rows(self, args: argparse.Namespace) -> Any:
        if bool(args.ports) == args.all:
            raise exits.UsageError("name the ports to unplug, or give --all")
        found = inventory.Inventory(self.host)
        named = [_port_called(text, found) for text in args.ports]
        return self.carry_out(
            {
                port_id: functools.partial(
                    _unplug, found, port_id, args.dry_run
                )
                for port_id in named or found.port_ids
            }
        )


def _port_called(text: str, found: inventory.Inventory) -> str:
    """Accept any whole id, so that an unplug can be repeated."""
    try:
        return wiring.normalise_port_id(text)
    except exceptions.InvalidVIFError:
        return found.find(text)


def _unplug(
    found: inventory.Inventory, port_id: str, dry_run: bool
) -> base.Outcome:
    if not dry_run:
        unplug(found, port_id)
    if port_id not in found.port_ids:
        return base.Outcome("absent")
    nic = found.nics.get(port_id)
    cut_off = ", ".join(nic.device_names) if nic else ""
    return base.Outcome(
        "would-unplug" if dry_run else "unplugged",
        f"in use by {cut_off}" if cut_off else "",
    )


def unplug(found: inventory.Inventory, port_id: str) -> None:
    if nic := found.nics.get(port_id):
        found.host.unplug(port_id, nic.wanted.kind, nic.wanted.instance_id)
    else:
        kind = wiring.Kind.OVS if found.has_ovs else wiring.Kind.LINUX_BRIDGE
        found.host.unplug(port_id, kind)

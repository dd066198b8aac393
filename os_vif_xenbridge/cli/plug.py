# SPDX-License-Identifier: Apache-2.0
"""``xenbridge plug``, for xl and libvirt hosts."""

from __future__ import annotations

import argparse
import dataclasses
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import base
from os_vif_xenbridge.install import script_status as hotplug
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE, Wiring
from os_vif_xenbridge.ports import binding
from os_vif_xenbridge.reconcile import actions, wanted
from os_vif_xenbridge.reconcile.findings import devices
from os_vif_xenbridge.xen import guest_config

LOG = logging.getLogger(__name__)

_STANZAS = {"xl": guest_config.for_xl, "libvirt": guest_config.for_libvirt}


class Plug(base.HostCommand):
    """Give a NIC its interim bridge, and neutron its port."""

    EXAMPLE = "plug --from-neutron --port web1 --hotplug --print xl"
    TROUBLE = "the host or the port rules the plug out"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--port",
            required=True,
            metavar="ID",
            help="The neutron port's id; with --from-neutron, or its name.",
        )
        add(
            "--instance",
            metavar="ID",
            help="The guest's UUID. A new port needs it, unless "
            "--from-neutron or --hotplug is given.",
        )
        add(
            "--mac",
            help="The port's MAC address. Needed unless neutron is asked.",
        )
        add("--name", help="The guest's name in xl or XAPI.")
        add(
            "--bridge",
            help=f"The integration bridge (default: {DEFAULT_BRIDGE}).",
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
        add(
            "--hotplug",
            action="store_true",
            help="Print the form for our hotplug script, which plugs the "
            "port again whenever that is needed. This is the default if the "
            "script is installed.",
        )
        base.add_from_neutron(
            parser,
            "Take the MAC address, MTU and bridges from neutron, and bind an "
            "unbound port to this host.",
        )
        add(
            "--wait",
            nargs="?",
            const=120,
            type=base.seconds,
            metavar="SECONDS",
            help="With --from-neutron: return once the port is ACTIVE, or "
            "fail after this long (default: %(const)s).",
        )
        base.add_dry_run(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        request = _request(parsed_args)
        # XAPI calls no script of ours.
        if not self.host.settings.xenapi_url:
            parsed_args.hotplug |= hotplug.is_installed()
        if parsed_args.from_neutron:
            wiring = self._plug_from_neutron(request, parsed_args)
        else:
            if request.instance_id is None and not parsed_args.hotplug:
                self._require_plugged(request.port_id)
            plug = wanted.plug_for(self.host, request)
            wiring = self._plug(plug, parsed_args.dry_run)
        if parsed_args.print:
            stanza = _STANZAS[parsed_args.print](wiring, parsed_args.hotplug)
            print(stanza, file=self.app.stdout)
        if parsed_args.hotplug:
            state, detail = hotplug.status()
            if state != "ok":
                LOG.warning("the hotplug script is not ready: %s", detail)

    def _require_plugged(self, port_id: str) -> None:
        if not self.host.recorded(port_id.lower(), expects_ovs=False):
            raise exceptions.UsageError(
                "give --instance, or --hotplug, or --from-neutron"
            )

    def _plug_from_neutron(
        self, request: wanted.PlugRequest, args: argparse.Namespace
    ) -> Wiring:
        neutron, settings = self.neutron(), self.host.settings
        completed = binding.completed(neutron, request, settings, args.dry_run)
        with completed as (request, bound):
            if settings.xenapi_url and not request.instance_id:
                request = self._with_vm(request)
            plug = wanted.plug_for(self.host, request, bound)
            wiring = self._plug(plug, args.dry_run)
        if args.wait is not None and not args.dry_run:
            binding.await_ready(self.host, neutron, wiring, args.wait)
        return wiring

    def _with_vm(self, request: wanted.PlugRequest) -> wanted.PlugRequest:
        """Fill in the VM's UUID, which outlasts a change of its name."""
        pool = self.host.pool()
        guest = pool.guest_of(request.port_id)
        if request.name and (guest is None or guest.name != request.name):
            guest = pool.guest_called(request.name)
        if guest is None:
            LOG.warning(
                "no VM gets port %s yet: give --name with the name of one "
                "VM, or --instance with its UUID",
                request.port_id,
            )
            return request
        return dataclasses.replace(
            request, instance_id=guest.instance_id, name=guest.name
        )

    def _plug(self, plug: actions.Plug, dry_run: bool) -> Wiring:
        wiring = plug.wiring
        if dry_run:
            for difference in plug.dry_run(self.host):
                LOG.info("would fix: %s", difference)
            return wiring
        plug.run(self.host)
        if plug.found and plug.found.mac != wiring.mac:
            self._warn_about_old_mac(wiring)
        if plug.kind_evidence:
            LOG.info(
                "port %s is plugged as %s, since %s",
                wiring.port_id,
                wiring.kind.value,
                plug.kind_evidence,
            )
        return wiring

    def _warn_about_old_mac(self, wiring: Wiring) -> None:
        found = self.host.read_nic(wiring).devices
        for fault in devices.identity_faults(
            found, wiring.mac, wiring.interim_bridge
        ):
            LOG.warning("the guest has no network yet: %s", fault)


def _request(args: argparse.Namespace) -> wanted.PlugRequest:
    if not args.from_neutron:
        if args.wait is not None:
            raise exceptions.UsageError("--wait needs --from-neutron")
        if args.mac is None:
            raise exceptions.UsageError("give --mac, or --from-neutron")
    return wanted.PlugRequest(
        port_id=args.port,
        instance_id=args.instance,
        mac=args.mac or "",
        name=args.name,
        mtu=args.mtu,
        bridge=args.bridge,
        linux_bridge=args.linux_bridge,
    )

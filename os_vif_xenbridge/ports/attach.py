# SPDX-License-Identifier: Apache-2.0
"""``xenbridge attach`` and ``detach``. Each finishes what was interrupted."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import Reason, Target
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.outcomes import SKIPPED, Outcome
from os_vif_xenbridge.model.snapshot import GuestDevice, HostSnapshot
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.ports import binding, new_port, unplug
from os_vif_xenbridge.reconcile import wanted
from os_vif_xenbridge.xen import toolstacks
from os_vif_xenbridge.xen.xl_file import UnsafeError

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Nics:
    """One guest's NICs."""

    host: Host
    neutron: Neutron
    guest: toolstacks.Guest
    dry_run: bool

    def attach_new(self, port: new_port.NewPort) -> list[Outcome]:
        self.neutron.live_agents()
        fields = port.fields(self.neutron, self.guest.name)
        if self.dry_run:
            detail = (
                f"a new port of project {fields['project_id']} on network "
                f"{fields['network_id']}, in {self.guest.place}"
            )
            return [Outcome(None, "would-attach", detail)]
        made = self.neutron.create_port(fields)
        try:
            return self.attach(made)
        except BaseException:
            with _undoing(f"port {made.id} may be left in neutron"):
                self.neutron.delete_port(made.id)
            raise

    def attach(self, port: NeutronPort) -> list[Outcome]:
        guest, snapshot = self.guest, self.host.snapshot_of(port.id)
        has_it = bool(self._devices(snapshot, port.id))
        if rival := self._rival(snapshot, port.id, port):
            raise exceptions.ConflictError(f"port {port.id} {rival}")
        request = wanted.PlugRequest(port_id=port.id, mac="", name=guest.name)
        with (
            binding.completed(
                self.neutron, request, self.host.settings, self.dry_run
            ) as (request, bound),
            contextlib.ExitStack() as undo,
        ):
            plug = wanted.plug_for(self.host, request, bound)
            if self.dry_run:
                plug.dry_run(self.host)
                return self._define(plug.wiring)
            if not plug.found:
                undo.callback(self._undo_plug, plug.wiring)
            plug.run(self.host)
            if guest.domain and not has_it:
                guest.hot_plug(plug.wiring)
            undo.pop_all()
        return self._define(plug.wiring)

    def _define(self, wiring: Wiring) -> list[Outcome]:
        guest, port_id = self.guest, wiring.port_id
        result = "would-attach" if self.dry_run else "attached"
        try:
            if not guest.is_defined_with(port_id):
                guest.define(wiring, self.dry_run)
        except (UnsafeError, exceptions.UnavailableError) as error:
            advice = (
                f"{guest.place} is left alone ({error}). Add this NIC to it: "
                + guest.line(wiring)
            )
            return [
                Outcome(port_id, result),
                Outcome(port_id, SKIPPED, advice),
            ]
        return [Outcome(port_id, result, f"{wiring.mac}, in {guest.place}")]

    def _undo_plug(self, wiring: Wiring) -> None:
        with _undoing(f"port {wiring.port_id} may stay plugged"):
            self.host.unplug(Target.of(wiring, Reason.IDLE))

    def detach(self, port_id: str) -> Outcome:
        guest, snapshot = self.guest, self.host.snapshot_of(port_id)
        port = self.neutron.port(port_id)
        devices = self._devices(snapshot, port_id)
        is_named = port and self._is_named_by(port)
        if not (devices or is_named or guest.is_defined_with(port_id)):
            if port is None and port_id not in snapshot.port_ids:
                return Outcome(port_id, "absent")
            raise exceptions.UsageError(
                f"guest {guest.name!r} does not have port {port_id}"
            )
        # A clone's file names the original's port.
        rival = self._rival(snapshot, port_id, port)
        if port and not rival:
            self.neutron.require_right_to_bind(port)
        try:
            self._take_from_guest(port_id, devices)
        except UnsafeError as error:
            # The guest could not start with a port that no longer exists.
            advice = (
                f"{guest.place} is left alone ({error}). Remove the NIC with "
                f"bridge={port_id} from it, and run this again"
            )
            return Outcome(port_id, SKIPPED, advice)
        result = "would-detach" if self.dry_run else "detached"
        if rival:
            return Outcome(port_id, result, f"the port is kept: it {rival}")
        # An emulated card outlasts the hot-unplug, so this needs force.
        (unplugged,) = unplug.unplug(
            self.host, snapshot, [port_id], force=True, dry_run=self.dry_run
        )
        if unplugged.is_trouble:
            return unplugged
        return Outcome(port_id, result, self._free(port))

    def _take_from_guest(
        self, port_id: str, devices: list[GuestDevice]
    ) -> None:
        guest = self.guest
        if is_defined := guest.is_defined_with(port_id):
            guest.undefine(port_id, dry_run=True)
        if devices and not self.dry_run:
            guest.hot_unplug(port_id, devices[0].mac)
        if is_defined:
            guest.undefine(port_id, self.dry_run)

    def _free(self, port: NeutronPort | None) -> str:
        """Delete or unbind the port, and say which."""
        if port is None:
            return "neutron has no such port"
        if port.description == new_port.DESCRIPTION:
            if not self.dry_run:
                self.neutron.delete_port(port.id)
            return "the port is deleted, since attach made it"
        free = dataclasses.replace(port, host="")
        if bindings.is_ours(port):
            free = dataclasses.replace(free, device_owner="", device_id="")
        if not self.dry_run:
            bindings.give_back(self.neutron, free)
        return "the port is kept, and unbound"

    def _devices(
        self, snapshot: HostSnapshot, port_id: str
    ) -> list[GuestDevice]:
        """Return this guest's devices on a port."""
        nic, domain = snapshot.nics.get(port_id), self.guest.domain
        if not (nic and domain):
            return []
        return [d for d in nic.all_devices if d.domain_uuid == domain.uuid]

    def _is_named_by(self, port: NeutronPort) -> bool:
        domain = self.guest.domain
        names = self.guest.name, domain and domain.uuid
        return port.device_id in names

    def _rival(
        self, snapshot: HostSnapshot, port_id: str, port: NeutronPort | None
    ) -> str:
        """Say who else has the port, or return ""."""
        nic, own = snapshot.nics.get(port_id), self._devices(snapshot, port_id)
        if nic and nic.is_in_use and not own:
            return f"is in use by {nic.user}"
        if port and port.host not in ("", self.neutron.host):
            return f"is bound to {port.host}"
        if port and port.device_id and not (own or self._is_named_by(port)):
            return f"has the device_id {port.device_id}"
        return ""


@contextlib.contextmanager
def _undoing(left: str) -> Iterator[None]:
    try:
        yield
    except exceptions.XenbridgeError as error:
        LOG.warning("%s: %s", left, error)

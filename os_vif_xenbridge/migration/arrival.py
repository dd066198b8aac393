# SPDX-License-Identifier: Apache-2.0
"""The target's part of a move: check, prepare, and undo.

The reconciler finishes the move, once the guest runs here.
"""

from __future__ import annotations

from concurrent import futures
import dataclasses
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.health import daemon_status
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.install import script_status
from os_vif_xenbridge.migration import ports
from os_vif_xenbridge.migration.files import Delivery
from os_vif_xenbridge.migration.link import Request
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.ports import binding
from os_vif_xenbridge.reconcile import actions, notes, wanted
from os_vif_xenbridge.xen import domains

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Arrival:
    """A guest that moves to this host. Hold `notes.locked` to change it."""

    host: Host
    access: Access
    uuid: str
    delivery: Delivery = dataclasses.field(default_factory=Delivery)

    @property
    def _neutron(self) -> Neutron:
        return self.access.client()

    def check(self, request: Request) -> int | None:
        """Raise if the guest could not run here. Return the free MiB."""
        for domain in domains.guests():
            if domain.uuid == self.uuid or domain.guest == request.name:
                raise exceptions.ConflictError(
                    f"it already has a domain {domain.name!r}, with UUID "
                    f"{domain.uuid}"
                )
        if (room := domains.room()) is not None and room < request.memory:
            raise exceptions.ConflictError(
                f"it has {room} MiB free, and the guest needs {request.memory}"
            )
        if request.is_libvirts:
            domains.require_libvirt()
        if request.nics or (request.file and request.file.autostarts):
            _require_ok("the hotplug script", *script_status.status())
        if request.nics:
            _require_ok("the daemon", *daemon_status.status())
        for nic in request.nics:
            self._check_port(nic)
        return room

    def _check_port(self, request: wanted.PlugRequest) -> None:
        port = binding.existing(self._neutron, request.port_id)
        bindings.require_bindable(self._neutron, port)
        plug = wanted.plug_for(self.host, request)
        nic = self.host.read_nic(plug.found or plug.wiring)
        if nic.is_in_use:
            raise exceptions.ConflictError(
                f"port {port.id} is in use by {nic.user}"
            )
        plug.dry_run(self.host)

    def prepare(self, request: Request) -> bool:
        """Plug the ports. Return True if neutron has wired them all."""
        port_ids = [nic.port_id for nic in request.nics]
        notes.expect(self.uuid, port_ids)
        if request.file:
            keys = port_ids or [self.uuid]
            self.delivery.make(request.name, request.file, keys)
        # Each port waits for neutron, so let them do it at once.
        with futures.ThreadPoolExecutor(len(port_ids) or 1) as pool:
            return all(list(pool.map(self._prepare_port, request.nics)))

    def _prepare_port(self, request: wanted.PlugRequest) -> bool:
        # The agent gives its firewall only to a port that is new to it.
        ports.unplug_idle(self.host, request.port_id)
        plug = wanted.plug_for(self.host, request)
        port = binding.existing(self._neutron, request.port_id)
        # The other agent and a trunk's subports know only one host.
        is_early = (
            port.is_enabled
            and plug.wiring.needs_ovs
            and not plug.wiring.is_trunk
            and bindings.share(self._neutron, port)
        )
        plug.run(self.host)
        if is_early:
            seconds = self.host.settings.timeout
            binding.await_proof(self.host, plug.wiring, seconds)
        return is_early

    def undo(self) -> None:
        """Take back `prepare`. Call it only when no domain is here."""
        self.delivery.undo()
        arrivals = notes.arrivals(self.uuid)
        # First, since an empty uplink takes frames from this host's guests.
        for note in arrivals:
            ports.unplug_idle(self.host, note.port_id)
        for note in arrivals:
            actions.CancelArrival(note).run(self._neutron)
        notes.forget_guest(self.uuid)


def _require_ok(part: str, state: str, detail: str) -> None:
    if state != "ok":
        raise exceptions.ConflictError(f"{part} is not ready: {detail}")

# SPDX-License-Identifier: Apache-2.0
"""The target's part of a move: check, prepare, and then finish or undo."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent import futures
import contextlib
import dataclasses
import functools
import logging
from typing import TypeVar

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ops import (
    binding,
    daemon_status,
    plug,
    reconcile,
    script_status,
)
from os_vif_xenbridge.ops.migrate import bindings, notes, ports, readiness
from os_vif_xenbridge.ops.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.xen import domains

LOG = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


@dataclasses.dataclass(frozen=True)
class Arrival:
    """A guest that moves to this host. Hold `notes.locked` to change it."""

    host: Host
    client: SharedClient
    uuid: str

    @property
    def _neutron(self) -> Neutron:
        return self.client.get()

    @property
    def _timeout(self) -> float:
        return self.host.settings.timeout

    def check(
        self, name: str, is_libvirts: bool, nics: Sequence[plug.PlugRequest]
    ) -> None:
        """Raise if the guest could not run here with its network."""
        for domain in domains.guests():
            if domain.uuid == self.uuid or domain.guest == name:
                raise exceptions.ConflictError(
                    f"it already has a domain {domain.name!r}, with UUID "
                    f"{domain.uuid}"
                )
        if is_libvirts:
            domains.require_libvirt()
        if nics:
            _require_ok("the hotplug script", *script_status.status())
            _require_ok("the daemon", *daemon_status.status())
        for request in nics:
            self._check_port(request)

    def _check_port(self, request: plug.PlugRequest) -> None:
        port = binding.existing(self._neutron, request.port_id)
        bindings.require_reachable(self._neutron, port)
        decision = plug.decide(self.host, request)
        nic = self.host.read_nic(Nic(decision.found or decision.wiring))
        if nic.is_in_use:
            raise exceptions.ConflictError(
                f"port {port.id} is in use by {nic.user}"
            )
        decision.dry_run(self.host)

    def prepare(self, nics: Sequence[plug.PlugRequest]) -> bool:
        """Plug the ports. Return True if neutron has wired them all."""
        notes.expect(self.uuid, [request.port_id for request in nics])
        return all(_side_by_side(self._prepare_port, nics))

    def _prepare_port(self, request: plug.PlugRequest) -> bool:
        # The agent gives its firewall only to a port that is new to it.
        ports.unplug_idle(self.host, request.port_id)
        decision = plug.decide(self.host, request)
        port = binding.existing(self._neutron, request.port_id)
        # The other agent and a trunk's subports know only one host.
        is_early = (
            port.is_enabled
            and decision.wiring.needs_ovs
            and not decision.wiring.is_trunk
            and bindings.share(self._neutron, port)
        )
        decision.apply(self.host)
        if is_early:
            readiness.wait(self.host, decision.wiring, port)
        return is_early

    def finish(self) -> None:
        """Bind the ports here. Call it only when the guest runs here."""
        _side_by_side(self._finish_port, notes.arriving_ports(self.uuid))
        notes.forget_arrival(self.uuid)

    def _finish_port(self, port_id: str) -> None:
        if (wiring := ports.recorded(self.host, port_id)) is None:
            return
        # This is all that the guest needs, if its port is wired already.
        self.host.announce(wiring)
        take = functools.partial(self._take, wiring)
        port = binding.retrying(take, self._timeout)
        if port is None:
            return
        LOG.info("Port %s is bound to %s", port.id, port.host)
        wiring = self._as_bound(wiring, port)
        if port.is_enabled:
            self.host.announce(wiring)
            binding.await_active(
                self.host, self._neutron, wiring, self._timeout
            )
            # The agent may have taken the port away for one of its rounds.
            self.host.announce(wiring)

    def _take(self, wiring: Wiring) -> NeutronPort | None:
        """Return the port, bound here, or None if it has been deleted."""
        if (port := self._neutron.port(wiring.port_id)) is None:
            return None
        if not port.is_enabled or readiness.is_open(self.host, wiring):
            return bindings.take(self._neutron, port)
        # The agent opens a port before it gives it a firewall.
        with self.host.cut_off(wiring):
            with contextlib.ExitStack() as meanwhile:
                # It gives no iptables rules to one that it has once refused.
                if wiring.kind is Kind.HYBRID:
                    meanwhile.enter_context(self.host.without_uplink(wiring))
                port = bindings.take(self._neutron, port)
            # Otherwise it is a trunk's, and has yet to move to that bridge.
            if _bridge_for(wiring, port) == wiring.integration_bridge:
                readiness.wait(self.host, wiring, port)
        return port

    def _as_bound(self, wiring: Wiring, port: NeutronPort) -> Wiring:
        """Follow the binding, which may name a trunk or another kind."""
        request = plug.PlugRequest(port_id=port.id, mac=wiring.mac)
        decision = plug.decide(self.host, request, port)
        if not decision.replaces:
            bridge = _bridge_for(wiring, port)
            kept = dataclasses.replace(wiring, integration_bridge=bridge)
            decision = plug.Decision(kept)
        if decision.wiring != wiring:
            decision.apply(self.host)
        return decision.wiring

    def undo(self) -> None:
        """Take back `prepare`. Call it only when no domain is here."""
        port_ids = notes.arriving_ports(self.uuid)
        # First, since an empty uplink takes frames from this host's guests.
        for port_id in port_ids:
            ports.unplug_idle(self.host, port_id)
        for port_id in port_ids:
            if port := self._neutron.port(port_id):
                bindings.unshare(self._neutron, port, self._neutron.host)
        notes.forget_arrival(self.uuid)


def _bridge_for(wiring: Wiring, port: NeutronPort) -> str:
    return reconcile.bridge_for(wiring.integration_bridge, port.bridges[0])


def _side_by_side(step: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Each of a guest's ports waits for neutron, so let them do it at once."""
    with futures.ThreadPoolExecutor(len(items) or 1) as pool:
        return list(pool.map(step, items))


def _require_ok(part: str, state: str, detail: str) -> None:
    if state != "ok":
        raise exceptions.ConflictError(f"{part} is not ready: {detail}")

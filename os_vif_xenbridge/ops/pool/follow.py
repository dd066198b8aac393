# SPDX-License-Identifier: Apache-2.0
"""Keep each port with its VM, through a host's reboot and a move.

Every step needs neutron and XAPI to agree, and asks both under the port's
lock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
import dataclasses

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.pool import PoolGuest
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.ops import batch, plug, unplug
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.ops.migrate import bindings
from os_vif_xenbridge.ops.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.ops.pool import moves

# What 'plug --from-neutron' sets. Nova moves its own ports. While a port is
# shared, its owner may have a prefix.
_OWNER = "compute:xen"
_UNCHANGED = "unchanged"

_Step = Callable[[NeutronPort, PoolGuest], str]


@dataclasses.dataclass(frozen=True)
class Follow:
    host: Host
    neutron: Neutron
    snapshot: HostSnapshot

    def run(self, ran_here: Collection[str]) -> list[Outcome]:
        """Return what was changed, or failed.

        :param ran_here: the ports that a VM has used here. Any other idle
            port may be waiting for its VM.
        """
        name = self.neutron.host
        bound = {
            port.id: port
            for port in self.neutron.ports_with("binding:host_id", [name])
            # That filter matches an inactive binding too.
            if port.host == name
        }
        steps: dict[str, _Step] = {
            port_id: self._plug_again
            for port_id in bound.keys() - self.snapshot.port_ids
            if bound[port_id].device_owner.endswith(_OWNER)
            # Neutron's agent has to make the integration bridge first.
            and self.snapshot.integration_bridge in self.snapshot.datapaths
        }
        for port_id in self.snapshot.nics.keys() - bound.keys():
            if self.snapshot.nics[port_id].is_running:
                steps[port_id] = self._bind
            elif port_id in ran_here:
                steps[port_id] = self._release
        outcomes = batch.each(sorted(steps), lambda p: self._try(p, steps[p]))
        return [each for each in outcomes if each.result != _UNCHANGED]

    def _try(self, port_id: str, step: _Step) -> Outcome:
        with self.host.locked(port_id):
            guest = self.host.pool().guest_of(port_id)
            port = self.neutron.port(port_id) if guest else None
            if guest and port and port.device_owner.endswith(_OWNER):
                return Outcome(port_id, step(port, guest), f"VM {guest.name}")
        return Outcome(port_id, _UNCHANGED)

    def _plug_again(self, port: NeutronPort, guest: PoolGuest) -> str:
        if (
            port.host != self.neutron.host
            or guest.is_elsewhere
            or self.host.recorded(port.id)
        ):
            return _UNCHANGED
        # The agent does not wire a new uplink for a port that is leaving.
        if bindings.destination(port):
            port = bindings.unshare(self.neutron, port)
        request = moves.request_for(port, guest, self.neutron.mtu(port))
        # As a repair, it also puts a running guest's devices back.
        wiring = plug.decide(self.host, request, port).wiring
        self.host.plug(wiring, is_repair=True)
        return "plugged again"

    def _bind(self, port: NeutronPort, guest: PoolGuest) -> str:
        if not (guest.is_here and self._is_with_another_member(port)):
            return _UNCHANGED
        bindings.take(self.neutron, port)
        return "bound here"

    def _release(self, port: NeutronPort, guest: PoolGuest) -> str:
        is_coming_back = bindings.destination(port) == self.neutron.host
        if is_coming_back or not (
            guest.is_elsewhere and self._is_with_another_member(port)
        ):
            return _UNCHANGED
        target = unplug.target(self.snapshot, port.id)
        self.host.unplug_unused(dataclasses.replace(target, has_moved=True))
        return "unplugged after its move"

    def _is_with_another_member(self, port: NeutronPort) -> bool:
        return moves.is_with_another_member(self.host, self.neutron, port)

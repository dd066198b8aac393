# SPDX-License-Identifier: Apache-2.0
"""What the reconciler remembers of each port. A restart may lose all of it."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
import math
import time

from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import SHUT
from os_vif_xenbridge.reconcile.actions import Announce, Detour
from os_vif_xenbridge.reconcile.facts import Facts

_TICK = 0.25
_TICK_AT_A_GATE = 0.08


@dataclasses.dataclass
class PortMemory:
    state: object = None
    changed_at: float = dataclasses.field(default_factory=time.monotonic)
    looked_at: float = -math.inf
    announced_at: float = -math.inf
    detoured_at: float = -math.inf
    came_up: set[str] = dataclasses.field(default_factory=set)
    """The Xen devices that have got a carrier since then."""
    device_names: Sequence[str] = ()
    faults: Sequence[Difference] = ()
    """What the last full pass found, and a look at one port cannot see."""
    is_changing_neutron: bool = False
    obstacle: str = ""
    """Why the last look did not finish its work."""

    def record(self, action: Announce | Detour) -> None:
        """The host's state does not show these."""
        now = time.monotonic()
        if isinstance(action, Announce):
            self.came_up, self.announced_at = set(), now
        else:
            self.detoured_at = now if action.is_wanted else -math.inf


class Memory:
    def __init__(self) -> None:
        self.ports: dict[str, PortMemory] = {}
        self.at_gate: dict[str, Nic] = {}
        """The ports whose proof may change at any moment, with no event."""
        self._ports_by_device: dict[str, str] = {}

    @property
    def tick(self) -> float:
        """Return the pause between two turns of the host's sources."""
        return _TICK_AT_A_GATE if self.at_gate else _TICK

    def of(self, port_id: str) -> PortMemory:
        return self.ports.setdefault(port_id, PortMemory())

    def port_with(self, device: str) -> str | None:
        return self._ports_by_device.get(device)

    def add_device(self, port_id: str, device: str) -> None:
        port = self.of(port_id)
        self._set_devices(port_id, [*port.device_names, device])

    def with_history(self, facts: Facts) -> Facts:
        """Remember the port's state, and add for how long it has had it."""
        port, now, nic = self.of(facts.port_id), time.monotonic(), facts.nic
        if port.state != facts.state:
            port.state, port.changed_at = facts.state, now
            lost = [device.name for device in facts.lost]
            self._set_devices(facts.port_id, nic.own_names if nic else lost)
        self._watch_gate(facts)
        answer = facts.answer
        return dataclasses.replace(
            facts,
            has_come_up=bool(
                nic and port.came_up.intersection(nic.device_names)
            ),
            answer_age=now - answer.asked_at if answer else math.inf,
            unchanged_for=now - port.changed_at,
            announcement_age=now - port.announced_at,
            detour_age=now - port.detoured_at,
        )

    def _watch_gate(self, facts: Facts) -> None:
        nic, port_id = facts.nic, facts.port_id
        if nic and (nic.wiring.has_port_security or not facts.is_gate_open):
            self.at_gate[port_id] = nic
        else:
            self.at_gate.pop(port_id, None)
        if nic and nic.link.gate == SHUT:
            # The network may forget the guest meanwhile.
            self.of(port_id).came_up.update(
                device.name
                for device in nic.devices
                if device.has_carrier and device.backend
            )

    def forget(self, port_id: str) -> None:
        self._set_devices(port_id, ())
        self.ports.pop(port_id, None)

    def _set_devices(self, port_id: str, names: Sequence[str]) -> None:
        port = self.of(port_id)
        for name in port.device_names:
            if name not in names and self.port_with(name) == port_id:
                self._ports_by_device.pop(name, None)
        port.device_names = names
        self._ports_by_device.update(dict.fromkeys(names, port_id))

# SPDX-License-Identifier: Apache-2.0
"""Which members should have each port. The members' reconcilers ask this."""

from __future__ import annotations

from collections.abc import Callable, Collection
import itertools
import threading

from os_vif_xenbridge.model.pool import Placement
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.pool.decide import Verdict
from os_vif_xenbridge.pool.records import VIF, NicKey


class Placements:
    """A port that has no verdict yet stays as it is.

    :param decide: asks for a verdict.
    :param wake: takes a member's UUID, and a port for it to look at.
    """

    def __init__(
        self,
        decide: Callable[[NicKey], None],
        wake: Callable[[str, str], None],
    ) -> None:
        self._decide = decide
        self._wake = wake
        self._lock = threading.Lock()
        self._verdicts: dict[NicKey, Verdict] = {}
        self._keys: dict[str, NicKey] = {}
        """By port id."""

        self._askers: dict[NicKey, set[tuple[str, str]]] = {}

    def publish(self, key: NicKey, verdict: Verdict) -> None:
        with self._lock:
            before = self._verdicts.get(key, Verdict())
            self._verdicts[key] = verdict
            if before.wiring:
                self._keys.pop(before.wiring.port_id, None)
            if verdict.wiring:
                self._keys[verdict.wiring.port_id] = key
            due = self._askers.pop(key, set())
        if (before.wiring, before.members) != (
            verdict.wiring,
            verdict.members,
        ):
            due |= {
                (member, each.wiring.port_id)
                for each in (before, verdict)
                for member in each.members
                if each.wiring
            }
        for member, port_id in due:
            self._wake(member, port_id)

    def verdict(self, key: NicKey) -> Verdict | None:
        return self._verdicts.get(key)

    def closed(self) -> dict[VIF, str]:
        with self._lock:
            closed = (each.closed.items() for each in self._verdicts.values())
            return dict(itertools.chain(*closed))

    def on_member(
        self, member: str, port_id: str, found: Wiring | None
    ) -> Placement | None:
        with self._lock:
            key = self._keys.get(port_id)
            if key is None and found and found.waiting_bridge:
                key = NicKey(found.waiting_bridge, found.mac)
            if key is None:
                return None
            if (verdict := self._verdicts.get(key)) is None:
                self._askers.setdefault(key, set()).add((member, port_id))
                self._decide(key)
                return None
            is_here = port_id in self._keys and member in verdict.members
            return Placement(verdict.wiring if is_here else None)

    def ports_of(self, member: str) -> list[str]:
        with self._lock:
            return [
                port_id
                for port_id, key in self._keys.items()
                if member in self._verdicts[key].members
            ]

    def keep_only(self, keys: Collection[NicKey]) -> list[NicKey]:
        """Forget the other NICs. Return those of them that are placed."""
        with self._lock:
            for key in self._verdicts.keys() - keys:
                if self._verdicts[key].wiring is None:
                    del self._verdicts[key]
            return list(self._verdicts.keys() - keys)

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge take-over``: the operator says that a guest belongs here."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.migration import handover
from os_vif_xenbridge.model.outcomes import FAILED, SKIPPED, Outcome
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.reconcile import actions
from os_vif_xenbridge.reconcile.start import Holder
from os_vif_xenbridge.xen import autostart, moved
from os_vif_xenbridge.xen.xenstore import Guest

# A guest that does not run has no UUID, unless its file sets one.
_ANY_UUID = "ffffffff-ffff-ffff-ffff-ffffffffffff"
_OBJECTIONS = (Holder.RUNS_IT, Holder.SENDS_IT, Holder.REFUSES)


@dataclasses.dataclass(frozen=True)
class Takeover:
    access: Access
    guest: str
    timeout: float
    dry_run: bool

    def run(self, named: Sequence[str]) -> list[Outcome]:
        """:param named: its ports, beside those that this host knows of."""
        noted = moved.keys_of(self.guest)
        keys = {*named, *autostart.ports_of(self.guest), *noted}
        if not keys:
            raise exceptions.UsageError(
                f"this host knows no port of a guest {self.guest!r}: give its "
                "ports after its name"
            )
        outcomes = self._take_all(keys, named)
        if not self.dry_run and all(o.result != SKIPPED for o in outcomes):
            moved.forget(*keys)
        result = "would-allow" if self.dry_run else "allowed"
        return outcomes or [Outcome(None, result, "it may start here")]

    def _take_all(self, keys: set[str], named: Sequence[str]) -> list[Outcome]:
        if not self.access.has_credentials():
            return []
        try:
            # A note's key may also be the guest's UUID.
            ports = self.access.client().ports_having("id", keys)
        except exceptions.XenbridgeError as error:
            detail = f"it may start here, but no port has moved: {error}"
            return [Outcome(None, FAILED, detail)]
        missing = sorted({*named} - {port.id for port in ports})
        if refusals := [
            *(
                Outcome(p, SKIPPED, "neutron has no such port")
                for p in missing
            ),
            *filter(None, map(self._refusal, ports)),
        ]:
            return refusals
        return list(map(self._take, ports))

    def _refusal(self, port: NeutronPort) -> Outcome | None:
        neutron = self.access.client()
        if port.host == neutron.host:
            return None
        if port.obstacle:
            return Outcome(port.id, SKIPPED, f"it {port.obstacle}")
        if port.device_id and not bindings.is_ours(port):
            detail = f"it is {port.device_owner}'s, for {port.device_id}"
            return Outcome(port.id, SKIPPED, detail)
        try:
            bindings.require_bindable(neutron, port)
        except exceptions.XenbridgeError as error:
            return Outcome(port.id, SKIPPED, str(error))
        if self.dry_run or not port.host:
            return None
        guest = Guest(_ANY_UUID, self.guest)
        holder, cause = handover.ask(
            port.host, guest, [port.id], self.timeout, insists=True
        )
        detail = holder.about(port.host, cause)
        return (
            Outcome(port.id, SKIPPED, detail)
            if holder in _OBJECTIONS
            else None
        )

    def _take(self, port: NeutronPort) -> Outcome:
        neutron = self.access.client()
        if port.host == neutron.host:
            return Outcome(port.id, "unchanged", "it is bound here")
        detail = f"from {port.host or 'no host'}"
        if self.dry_run:
            return Outcome(port.id, "would-take", detail)
        try:
            actions.Take(port.id, holder=port.host).run(neutron)
        except exceptions.XenbridgeError as error:
            return Outcome(port.id, FAILED, str(error))
        return Outcome(port.id, "taken", detail)

# SPDX-License-Identifier: Apache-2.0
"""Find the wiring that no guest will use again, and remove it."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import time

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.outcomes import SKIPPED, Outcome
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.ports import batch, unplug

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PortList:
    """The ports that neutron had at some moment."""

    ids: frozenset[str]
    saved_at: float
    is_confirmed: bool = False
    """Neutron has confirmed that each missing port is deleted."""

    @classmethod
    def from_neutron(
        cls, neutron: Neutron, snapshot: HostSnapshot
    ) -> PortList:
        here, started = (
            {*snapshot.nics, *snapshot.unused_networks},
            time.time(),
        )
        return cls(frozenset(here - neutron.deleted(here)), started, True)


@dataclasses.dataclass(frozen=True)
class Policy:
    """Decides what is an orphan. Without a list, it needs XAPI."""

    valid: PortList | None
    min_age: int
    now: float

    @property
    def reason(self) -> str:
        if self.valid is None:
            return "no VM in XAPI"
        return (
            "not in neutron" if self.valid.is_confirmed else "not in the list"
        )

    def is_unused(self, nic: Nic) -> bool:
        # A VM may be about to get its VIF, unless neutron dropped the port.
        is_awaited = nic.xapi.has_vm and not self.valid
        return not (nic.is_in_use or nic.xapi.has_vif or is_awaited)

    def is_listed(self, port_id: str) -> bool:
        return self.valid is not None and port_id in self.valid.ids

    def is_old(self, plugged_at: float) -> bool:
        known_at = self.valid.saved_at if self.valid else self.now
        return plugged_at <= known_at - self.min_age


def orphans(snapshot: HostSnapshot, policy: Policy) -> list[str]:
    if policy.valid and not policy.valid.is_confirmed:
        _require_complete(policy.valid, snapshot)
    # A reboot takes a host's bridges, and leaves their networks in XAPI.
    ages = {
        port_id: made_by
        for port_id, made_by in snapshot.unused_networks.items()
        if port_id not in snapshot.nics and port_id not in snapshot.unreadable
    }
    for port_id, nic in snapshot.nics.items():
        if policy.is_unused(nic):
            ages[port_id] = nic.plugged_at
    suspects = sorted(p for p in ages if not policy.is_listed(p))
    old = [port_id for port_id in suspects if policy.is_old(ages[port_id])]
    if young := len(suspects) - len(old):
        LOG.info("ports kept as too young for --min-age: %d", young)
    return old


def remove(
    host: Host, snapshot: HostSnapshot, policy: Policy
) -> list[Outcome]:
    """Check each orphan again under its lock, and remove it."""

    def is_still_orphan(now: Nic) -> bool:
        before = snapshot.nics.get(now.wiring.port_id)
        return (
            before is not None
            and before.wiring == now.wiring
            and policy.is_unused(now)
            and policy.is_old(now.plugged_at)
        )

    def step(port_id: str) -> Outcome:
        target = unplug.target(snapshot, port_id, backend.Reason.ORPHAN)
        with contextlib.suppress(backend.InUseError):
            host.unplug(target, only_if=is_still_orphan)
            return Outcome(port_id, "removed", policy.reason)
        return Outcome(port_id, SKIPPED, "it has come into use")

    return batch.each(orphans(snapshot, policy), step)


def _require_complete(valid: PortList, snapshot: HostSnapshot) -> None:
    """Raise if the list lacks the port of a running guest."""
    running = {
        port_id
        for port_id, nic in snapshot.nics.items()
        if nic.is_in_use
        # A port that was plugged later cannot be in the list.
        and nic.plugged_at - 1 <= valid.saved_at
    }
    running.update(
        stray.port_id
        for stray in snapshot.strays
        if stray.devices and stray.port_id
    )
    if lacking := running - valid.ids:
        raise exceptions.UsageError(
            f"the list lacks {len(lacking)} of the ports that running guests "
            f"use here, such as {min(lacking)}: list every project's ports, "
            "as an admin, or unplug that port if neutron has deleted it"
        )

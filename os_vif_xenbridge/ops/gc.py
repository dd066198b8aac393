# SPDX-License-Identifier: Apache-2.0
"""Find the wiring that no guest will use again, and remove it."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import Part  # keep
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.ops import batch, unplug
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.wiring import Wiring

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PortList:
    """The ports that neutron had at some moment."""

    ids: frozenset[str]
    saved_at: float


def orphans(
    snapshot: HostSnapshot, valid: PortList | None, min_age: int, now: float
) -> list[str]:
    """Without a list, the snapshot must be of a host under XAPI."""
    # A VM may be about to get its VIF, unless neutron has dropped the port.
    suspects = {
        port_id: nic.plugged_at
        for port_id, nic in snapshot.nics.items()
        if not (nic.devices or nic.has_vif or (nic.has_vm and not valid))
    }
    # A reboot takes a host's bridges, and leaves their networks in XAPI.
    for port_id in snapshot.unused_networks.keys() - set(snapshot.port_ids):
        suspects[port_id] = snapshot.unused_networks[port_id]
    if valid:
        _require_this_clouds(valid, snapshot)
        suspects = {p: t for p, t in suspects.items() if p not in valid.ids}
    cutoff = (valid.saved_at if valid else now) - min_age
    old = sorted(p for p, since in suspects.items() if since <= cutoff)
    if young := len(suspects) - len(old):
        LOG.info("ports spared as too young for --min-age: %d", young)
    return old


def remove(
    host: Host, snapshot: HostSnapshot, port_ids: Sequence[str], why: str
) -> list[Outcome]:
    def step(port_id: str) -> Outcome:
        if (nic := snapshot.nics.get(port_id)) and _is_in_use(
            host, nic.wiring
        ):
            return Outcome(port_id, batch.SKIPPED, "it has come into use")
        unplug.remove(host, snapshot, port_id)
        return Outcome(port_id, "removed", why)

    return batch.each(port_ids, step)


def _is_in_use(host: Host, before: Wiring) -> bool:
    now = host.recorded(before)
    if now != before:
        return now is not None
    return bool(host.look_at(Nic(before), without=[Part.XAPI]).devices)


def _require_this_clouds(valid: PortList, snapshot: HostSnapshot) -> None:
    """Refuse a list of servers, say, or of another project's ports."""
    in_use = {port_id for port_id, nic in snapshot.nics.items() if nic.devices}
    if in_use and not in_use & valid.ids:
        raise exceptions.UsageError(
            "the list has none of the ports that running guests use here, "
            f"such as {min(in_use)}: list every project's ports, as an admin"
        )
    for port_id in sorted(in_use - valid.ids):
        LOG.warning("port %s is not in the list, but is in use", port_id)

# SPDX-License-Identifier: Apache-2.0
"""A look at the whole host: the daemon's full pass, ``check`` and ``list``."""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE
from os_vif_xenbridge.neutron.view import View
from os_vif_xenbridge.reconcile import gather
from os_vif_xenbridge.reconcile.decide import Verdict, decide
from os_vif_xenbridge.reconcile.facts import Role


@dataclasses.dataclass(frozen=True)
class Survey:
    snapshot: HostSnapshot
    view: View
    verdicts: Mapping[str, Verdict]
    """By port id."""


def snapshot_on(host: Host, bridge: str | None) -> HostSnapshot:
    """Take a snapshot. Raise if the named bridge does not exist."""
    snapshot = host.snapshot(DEFAULT_BRIDGE if bridge is None else bridge)
    if bridge is not None and bridge not in snapshot.datapaths:
        raise exceptions.UsageError(f"Open vSwitch has no bridge {bridge!r}")
    return snapshot


def for_operator(
    snapshot: HostSnapshot, settings: Settings, view: View | None = None
) -> Survey:
    """:param view: neutron's answers, which must be newer than `snapshot`."""
    view = view or View()
    verdicts = {
        port_id: decide(
            gather.from_snapshot(
                port_id, Role.OPERATOR, settings, snapshot, view
            )
        )
        for port_id in (*snapshot.port_ids, *snapshot.lost)
    }
    return Survey(snapshot, view, verdicts)

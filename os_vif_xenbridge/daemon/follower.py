# SPDX-License-Identifier: Apache-2.0
"""Follow a XAPI pool's VMs in a thread, so that neutron cannot block us."""

from __future__ import annotations

from collections.abc import Callable
import logging
import threading

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.ops.pool.follow import Follow

LOG = logging.getLogger(__name__)

# After a failure, and while a VM that has left is still bound here.
_SHORT_PAUSE = 10.0


class Follower:
    """:param on_change: called after a change to the host or to neutron."""

    def __init__(
        self,
        neutron: SharedClient,
        interval: float,
        on_change: Callable[[], None],
    ) -> None:
        self._neutron = neutron
        self._interval = interval
        self._on_change = on_change
        self._due = threading.Event()
        self._seen: tuple[Host, HostSnapshot] | None = None
        self._ran_here: frozenset[str] = frozenset()
        self._failures: set[str] = set()

    def notice(self, host: Host, snapshot: HostSnapshot) -> None:
        """Take each snapshot. Act if a port or a VM has come or gone."""
        if not snapshot.has_xapi or files.compute_driver():
            return
        self._ran_here = frozenset(
            port_id
            for port_id, nic in snapshot.nics.items()
            if nic.is_running or port_id in self._ran_here
        )
        before, self._seen = self._seen, (host, snapshot)
        if before is None or _outline(before[1]) != _outline(snapshot):
            self._due.set()
        if before is None:
            threading.Thread(
                target=self._run, name="xenbridge-pool", daemon=True
            ).start()

    def _run(self) -> None:
        while self._seen:
            self._due.clear()
            failures = self._follow(*self._seen)
            for failure in sorted(failures - self._failures):
                LOG.warning("%s", failure)
            self._failures = failures
            is_unsettled = failures or self._has_left_ports(self._seen[1])
            self._due.wait(
                min(self._interval, _SHORT_PAUSE)
                if is_unsettled
                else self._interval
            )

    def _has_left_ports(self, snapshot: HostSnapshot) -> bool:
        return any(
            nic.is_elsewhere and port_id in self._ran_here
            for port_id, nic in snapshot.nics.items()
        )

    def _follow(self, host: Host, snapshot: HostSnapshot) -> set[str]:
        """Return the failures."""
        if not self._neutron.has_credentials():
            return set()
        try:
            follow = Follow(host, self._neutron.get(), snapshot)
            outcomes = follow.run(self._ran_here)
        except Exception as error:
            if not isinstance(error, exceptions.XenbridgeError):
                LOG.exception("Cannot follow the pool's VMs")
            return {f"Cannot follow the pool's VMs: {error}"}
        for outcome in outcomes:
            if not outcome.is_trouble:
                LOG.info("Port %s: %s: %s", *outcome)
                self._on_change()
        return {
            f"Port {each.port} cannot follow its VM: {each.detail}"
            for each in outcomes
            if each.is_trouble
        }


def _outline(snapshot: HostSnapshot) -> object:
    return (
        snapshot.integration_bridge in snapshot.datapaths,
        {p: (n.is_running, n.is_elsewhere) for p, n in snapshot.nics.items()},
    )

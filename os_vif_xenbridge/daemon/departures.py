# SPDX-License-Identifier: Apache-2.0
"""Tidy up after a guest that has migrated away, or has failed to.

Until its port is unplugged, the OVS agent hands this host's frames for the
guest to the empty uplink.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
import contextlib
import socket
import time

from oslo_log import log as logging

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.ops.migrate import departure, notes, ports
from os_vif_xenbridge.ops.neutron.client import NeutronPort
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.ops.neutron.view import NeutronView
from os_vif_xenbridge.xen import autostart, domains

LOG = logging.getLogger(__name__)

# Most guests that vanish have only stopped. After these questions, the
# regular comparison with neutron is enough.
_SECONDS_TO_QUESTIONS = (0, 1, 2, 3, 5, 8, 15, 30, 60)


class Departures:
    """Only `watch` and `watch_all` may be called from other threads."""

    def __init__(self, host: Callable[[], Host], client: SharedClient) -> None:
        self._host = host
        self._client = client
        self._devices: dict[str, str] = {}
        """One device of each port that has a guest."""
        self._left: dict[str, list[float]] = {}
        """When to ask neutron about each port that has lost its guest."""
        self._plugged: Collection[str] = ()
        self._last_view = NeutronView()

    def watch(self, port_id: str, device: str) -> None:
        # The emulated device goes while the guest stays.
        self._devices[port_id] = device.removesuffix("-emu")

    def watch_all(self, snapshot: HostSnapshot) -> None:
        self._plugged = set(snapshot.nics)
        for port_id, nic in snapshot.nics.items():
            if nic.all_devices and not nic.is_under_nova:
                self.watch(port_id, max(d.name for d in nic.all_devices))

    def tidy(self, view: NeutronView) -> None:
        self._notice()
        for note in notes.departures():
            with (
                contextlib.suppress(notes.BusyError),
                notes.locked(note.uuid, 0),
            ):
                self._end(note)
        for port in self._worth_a_look(view):
            if port.host not in ("", self._client.get().host):
                self._release(port)

    def _notice(self) -> None:
        for port_id, device in list(self._devices.items()):
            if _exists(device):
                self._left.pop(port_id, None)
            elif self._devices.pop(port_id, None):
                self._has_left(port_id)

    def _has_left(self, port_id: str) -> None:
        now = time.monotonic()
        self._left[port_id] = [now + s for s in _SECONDS_TO_QUESTIONS]

    def _end(self, note: notes.Departure) -> None:
        """Take over from a command that was killed, or lost neutron."""
        if note != notes.departure(note.uuid):
            return
        host = self._host()
        wirings = [w for p in note.port_ids if (w := ports.recorded(host, p))]
        if not {wiring.port_id for wiring in wirings} - self._left.keys():
            return
        domain = domains.find(note.uuid)
        if domain is None:
            for wiring in wirings:
                self._has_left(wiring.port_id)
        elif domain.is_running:
            for wiring in wirings:
                host.announce(wiring)
            departure.unshare(self._client.get, note)
            LOG.info("Undid the migration of guest %s", note.name)

    def _worth_a_look(self, view: NeutronView) -> Iterable[NeutronPort]:
        """Ask neutron about the ports that are due, or seem to have moved."""
        now, due = time.monotonic(), []
        is_new = view is not self._last_view and not view.failure
        self._last_view = view
        for port_id, times in list(self._left.items()):
            seen = view.ports.get(port_id) if is_new else None
            if (seen and seen.host != view.host) or (
                times and times[0] <= now
            ):
                times[:] = [each for each in times if each > now]
                due.append(port_id)
            elif not times and port_id not in self._plugged:
                del self._left[port_id]
        return self._client.get().ports_with("id", due) if due else ()

    def _release(self, port: NeutronPort) -> None:
        host = self._host()
        wiring = ports.recorded(host, port.id)
        if wiring and not ports.is_novas(Nic(wiring), port):
            autostart.disable([port.id])
            ports.release(host, port.id)
        del self._left[port.id]


def _exists(device: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(socket.if_nametoindex(device))
    return False

# SPDX-License-Identifier: Apache-2.0
"""Finish or undo each migration to this host that no command attends to."""

from __future__ import annotations

from collections.abc import Callable
import functools
import threading
import time

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug.arrival import Arrival as NewNic
from os_vif_xenbridge.ops.migrate import notes
from os_vif_xenbridge.ops.migrate.arrival import Arrival
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.xen import domains

LOG = logging.getLogger(__name__)

# A guest that reboots has no domain for a moment.
_SECONDS_WITHOUT_A_DOMAIN = 5
_SECONDS_TO_START = 60
# The guest's gap includes this pause.
_SHORT_PAUSE = 0.05
_SECONDS_OF_SHORT_PAUSES = 10
_LONG_PAUSE = 2.0


class Arrivals:
    def __init__(self, host: Callable[[], Host], client: SharedClient) -> None:
        self._host = host
        self._client = client
        self._lock = threading.Lock()
        self._followed: set[str] = set()

    def follow_all(self) -> None:
        """Give each noted guest a thread, so that none waits for another."""
        with self._lock:
            for uuid in set(notes.arrivals()) - self._followed:
                self._followed.add(uuid)
                _in_thread(functools.partial(self._follow, uuid))

    def suspect(self, nic: NewNic) -> None:
        """Look into a NIC that the hotplug script has attached."""
        if nic.is_incoming:
            self.follow_all()
        elif domains.has_libvirt() and self._client.has_credentials():
            _in_thread(lambda: self._ask_libvirt(nic))

    def _ask_libvirt(self, nic: NewNic) -> None:
        """Only once the guest runs does libvirt tell a move from a start."""
        uuid = nic.guest.uuid
        try:
            for _ in Deadline.after(_SECONDS_TO_START).polling():
                domain = domains.find(uuid)
                if domain is None or domain.is_running:
                    break
            if domain and domains.came_by_migration(domain):
                notes.expect(uuid, [nic.key.port_id])
                self.follow_all()
        except exceptions.XenbridgeError as error:
            LOG.warning("Cannot tell if guest %s has moved: %s", uuid, error)

    def _follow(self, uuid: str) -> None:
        hurry = Deadline.after(_SECONDS_OF_SHORT_PAUSES)
        absence, logged = Deadline.after(_SECONDS_WITHOUT_A_DOMAIN), ""
        while uuid in notes.arrivals():
            try:
                with notes.locked(uuid, 0):
                    if self._step(uuid, may_undo=absence.expired()):
                        absence = Deadline.after(_SECONDS_WITHOUT_A_DOMAIN)
            except notes.BusyError:
                absence = Deadline.after(_SECONDS_WITHOUT_A_DOMAIN)
            except Exception as error:
                if str(error) != logged:
                    _log_failure(uuid, error)
                logged, hurry = str(error), Deadline.after(0)
            time.sleep(_LONG_PAUSE if hurry.expired() else _SHORT_PAUSE)
        with self._lock:
            self._followed.remove(uuid)

    def _step(self, uuid: str, may_undo: bool) -> bool:
        """Finish or undo, if it is time. Return True if a domain is here."""
        arrival = Arrival(self._host(), self._client, uuid)
        domain = domains.find(uuid)
        if domain and domain.is_running:
            arrival.finish()
            LOG.info("Finished the migration of guest %s", domain.name)
        elif domain is None and may_undo:
            arrival.undo()
            LOG.info("Undid the migration of guest %s", uuid)
        return domain is not None


def _log_failure(uuid: str, error: Exception) -> None:
    LOG.warning(
        "The migration of guest %s is not finished: %s",
        uuid,
        error,
        exc_info=not isinstance(error, exceptions.XenbridgeError),
    )


def _in_thread(work: Callable[[], None]) -> None:
    threading.Thread(
        target=work, name="xenbridge-arrival", daemon=True
    ).start()

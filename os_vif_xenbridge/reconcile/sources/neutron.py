# SPDX-License-Identifier: Apache-2.0
"""Ask neutron, now and then about the host and on request about a port.

It has its own thread, so that a slow neutron holds up no worker and no lock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
import dataclasses
import logging
import math
import random
import threading
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.neutron import view
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.neutron.connection import TemporaryError
from os_vif_xenbridge.neutron.view import View
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.queue import Queue

LOG = logging.getLogger(__name__)

_SECONDS = 30
_MAX_PAUSE_IN_AN_OUTAGE = 15.0
_FIRST_PAUSE = 1.0


class NeutronSource(threads.Task):
    """:param port_ids: returns the ports that this host has."""

    purpose = "ask neutron"

    def __init__(
        self,
        settings: Settings,
        queue: Queue,
        port_ids: Callable[[], Collection[str]],
    ) -> None:
        self.access = Access(settings)
        self.view = View()
        self._settings = settings
        self._queue = queue
        self._port_ids = port_ids
        self._changed = threading.Condition()
        self._requested: set[str] = set()
        self._is_urgent = False
        self._next_poll = Deadline(math.inf)
        self._pause = 0.0
        """After a failure, the time until the next poll."""
        self._last_asked_at = -math.inf

    def begin_polling(self) -> None:
        """Call it once the host's ports are known."""
        # Random pauses keep hosts that start together from asking together.
        seconds = random.uniform(0, self._settings.neutron_poll_interval)
        with self._changed:
            if self._next_poll.at == math.inf:
                self._next_poll = Deadline.after(seconds)
                self._changed.notify_all()

    def ask(self, port_id: str) -> None:
        """Queue the port when its answer has come."""
        with self._changed:
            self._requested.add(port_id)
            self._changed.notify_all()

    def ask_now(self, port_id: str, seconds: float) -> View:
        """Wait for a new answer. The result has a failure if none comes."""
        started = time.monotonic()
        with self._changed:
            self._is_urgent = True
            self.ask(port_id)
            if self._changed.wait_for(
                lambda: self._last_asked_at >= started, seconds
            ):
                return self.view
        return View(failure=TemporaryError(f"no answer in {seconds:.0f} s"))

    def step(self) -> None:
        with self._changed:
            if not self._is_due():
                self._changed.wait(min(self._next_poll.remaining(), _SECONDS))
                return
            requested, self._requested = self._requested, set()
            self._is_urgent, started = False, time.monotonic()
        before, self.view = self.view, self._ask(requested)
        with self._changed:
            self._last_asked_at = started
            self._changed.notify_all()
        old, new = before.answers, self.view.answers
        is_back = before.failure and not self.view.failure
        for port_id in {*old, *new, *requested}:
            if (
                is_back
                or port_id in requested
                or old.get(port_id) != new.get(port_id)
            ):
                self._queue.add(port_id)

    def _is_due(self) -> bool:
        has_requests = self._requested and not self.view.failure
        return bool(
            has_requests or self._is_urgent or self._next_poll.expired()
        )

    def _ask(self, requested: set[str]) -> View:
        is_poll = self._next_poll.expired() or bool(self.view.failure)
        if is_poll:
            interval = self._settings.neutron_poll_interval
            self._next_poll = Deadline.after(
                random.uniform(0.5, 1.5) * interval
            )
        if not self.access.has_credentials():
            return View()
        try:
            neutron, settings = self.access.client(), self._settings
            if is_poll:
                port_ids = {*self._port_ids(), *requested}
                found = view.of_host(neutron, settings, port_ids, self.view)
            else:
                found = view.with_ports(
                    neutron, settings, requested, self.view
                )
        except Exception as error:
            return self._after_failure(error)
        self._pause = 0
        return found

    def _after_failure(self, error: Exception) -> View:
        """Keep the last answers. None of them causes a change meanwhile."""
        if not isinstance(error, (exceptions.XenbridgeError, OSError)):
            LOG.exception("Cannot read neutron's answer")
        limit = float(self._settings.neutron_poll_interval)
        # Keystone locks an account after too many wrong passwords.
        if isinstance(error, (TemporaryError, OSError)):
            limit = min(limit, _MAX_PAUSE_IN_AN_OUTAGE)
        self._pause = min(2 * self._pause or _FIRST_PAUSE, limit)
        self._next_poll = Deadline.after(self._pause)
        self.access.reset()
        return dataclasses.replace(self.view, failure=error)

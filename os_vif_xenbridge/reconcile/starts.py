# SPDX-License-Identifier: Apache-2.0
"""The requests of the hotplug script, which go ahead of all other work."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent import futures
import contextlib
import dataclasses
import logging
import threading
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import GateShutError
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.reconcile import claims, gather, notes
from os_vif_xenbridge.reconcile.actions import Attach, Refuse
from os_vif_xenbridge.reconcile.decide import decide, starts
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import Queue
from os_vif_xenbridge.reconcile.sources.neutron import NeutronSource
from os_vif_xenbridge.reconcile.start import Holder, Start
from os_vif_xenbridge.xen import moved

LOG = logging.getLogger(__name__)

_MAX_SECONDS_FOR_NEUTRON = 8
_MIN_SECONDS_FOR_A_TRY = 2
_PAUSE = 0.1


class Attached(NamedTuple):
    wiring: Wiring
    has_no_stale_row: bool


class _Request(NamedTuple):
    start: Start
    deadline: Deadline
    result: futures.Future[Attached]


class Starts:
    """:param host: the switch from which the script will detach."""

    def __init__(
        self,
        host: Host,
        role: Role,
        queue: Queue,
        memory: Memory,
        neutron: NeutronSource,
        ask_holder: claims.AskHolder,
    ) -> None:
        self._host = host
        self._role = role
        self._queue = queue
        self._memory = memory
        self._neutron = neutron
        self._ask_holder = ask_holder
        self._lock = threading.Lock()
        self._callers = 0
        self._requests: dict[str, list[_Request]] = {}

    def attach(self, start: Start, deadline: Deadline) -> Attached:
        """Queue a start, and wait for its result."""
        with self._lock:
            self._callers += 1
        try:
            start = self._with_answer(start, deadline)
            start = claims.with_claim(
                start, self._neutron.access, self._ask_holder, deadline
            )
            if start.claim.holder is Holder.RUNS_IT:
                # At the next boot, neutron may be down.
                moved.note(start.device.instance_name, [start.key.port_id])
            with self._bound(start, deadline) as start:
                return self._queued(start, deadline)
        finally:
            with self._lock:
                self._callers -= 1

    @contextlib.contextmanager
    def _bound(self, start: Start, deadline: Deadline) -> Iterator[Start]:
        """Bind a free port here. If the start fails, unbind it again."""
        before = start.answer.port if start.answer else None
        if not (before and (take := starts.binding(start))):
            yield start
            return
        neutron = self._neutron.access.client()
        try:
            take.run(neutron)
            LOG.info("Port %s: %s", before.id, take.summary)
            if start.other_host:
                moved.forget(before.id)
            yield self._ask(start, deadline)
        except Exception:
            # The host that has released a guest would refuse to start it.
            if not start.other_host:
                with contextlib.suppress(exceptions.XenbridgeError):
                    bindings.give_back(neutron, before)
            raise

    def _queued(self, start: Start, deadline: Deadline) -> Attached:
        port_id = start.key.port_id
        request = _Request(start, deadline, futures.Future())
        self._memory.add_device(port_id, start.device.name)
        with self._lock:
            self._requests.setdefault(port_id, []).append(request)
        self._queue.add(port_id, urgent=True)
        try:
            return request.result.result(deadline.remaining() + 1)
        except futures.TimeoutError:
            raise exceptions.TimedOutError(
                f"port {port_id} timed out: other work held up its start"
            ) from None
        finally:
            with self._lock:
                self._requests[port_id].remove(request)
                if not self._requests[port_id]:
                    del self._requests[port_id]

    def are_pending(self) -> bool:
        return bool(self._callers)

    def work_on(self, port_id: str) -> bool:
        """Serve the port's requests. Return False if it has none."""
        with self._lock:
            requests = self._requests.get(port_id, ())
            pending = [each for each in requests if not each.result.done()]
        for request in pending:
            try:
                request.result.set_result(self._try(request))
            except Exception as error:
                has_time = (
                    request.deadline.remaining() > _MIN_SECONDS_FOR_A_TRY
                )
                if has_time and _is_temporary(error):
                    self._queue.add(port_id, after=_PAUSE, urgent=True)
                else:
                    request.result.set_exception(error)
        return bool(pending)

    def _try(self, request: _Request) -> Attached:
        start, host = request.start, self._host.until(request.deadline)
        with host.locked(start.key.port_id, waits=False):
            facts = dataclasses.replace(
                gather.for_start(host, start, self._role, self._neutron.view),
                has_credentials=self._neutron.access.has_credentials(),
            )
            action = decide(facts).action
            if isinstance(action, Refuse):
                raise action.error
            assert isinstance(action, Attach)
            return Attached(action.plug.wiring, action.run(host))

    def _with_answer(self, start: Start, deadline: Deadline) -> Start:
        """Ask neutron if that matters. A guest must start without it too."""
        if self._neutron.access.has_credentials() and (
            self._may_be_elsewhere(start)
            or self._needs_answer(start, self._host.until(deadline))
        ):
            return self._ask(start, deadline)
        return start

    def _may_be_elsewhere(self, start: Start) -> bool:
        """Return True unless this host has known the port as its own."""
        port_id, view = start.key.port_id, self._neutron.view
        noted = notes.of_port(port_id, self._host.settings.hypervisor_key)
        if start.belongs_to_nova or start.device.name.endswith("-emu"):
            return False
        if start.is_incoming:
            return not noted.arrival
        if noted.has_moved_away:
            return True
        last = view.answers.get(port_id)
        is_known = noted.used and last and last.bound_here
        # While neutron is down, each guest at boot would wait in its turn.
        return not (is_known or view.failure)

    def _ask(self, start: Start, deadline: Deadline) -> Start:
        port_id = start.key.port_id
        seconds = min(_MAX_SECONDS_FOR_NEUTRON, deadline.remaining() / 2)
        view = self._neutron.ask_now(port_id, seconds)
        if failure := view.failure:
            LOG.warning(
                "port %s was not checked with neutron: %s", port_id, failure
            )
            is_down = start.is_incoming or not isinstance(
                failure, exceptions.UsageError
            )
            return dataclasses.replace(
                start, answer=None, is_neutron_down=is_down
            )
        return dataclasses.replace(start, answer=view.answers.get(port_id))

    @staticmethod
    def _needs_answer(start: Start, host: Host) -> bool:
        found = host.recorded(start.key.port_id, expects_ovs=False)
        if found is None or not start.fits(found):
            return True
        # The guest is stopped meanwhile, so ask only if its network needs it.
        if not found.needs_ovs:
            return start.is_incoming or bool(host.proof(found).lack)
        return not host.proof(found).is_wired


def _is_temporary(error: Exception) -> bool:
    """Return True for what a host that is still booting may raise."""
    if isinstance(error, exceptions.ConflictError) and error.difference:
        return error.difference.code is Code.NO_INTEGRATION_BRIDGE
    is_late = isinstance(error, (exceptions.TimedOutError, OSError))
    return is_late and not isinstance(error, GateShutError)

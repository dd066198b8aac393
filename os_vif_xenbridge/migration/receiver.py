# SPDX-License-Identifier: Apache-2.0
"""Serve one request of ``xenbridge migrate``, which comes over ssh.

docs/host-format.md specifies the messages. This end decides by what it sees
on its own host, so it finishes or undoes the move whatever the sender does.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import json
import select
from typing import Any, BinaryIO

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.migration import handover
from os_vif_xenbridge.migration.arrival import Arrival
from os_vif_xenbridge.migration.link import GONE, Request
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.reconciler import Reconciler
from os_vif_xenbridge.xen import domains, moved

_PAUSE = 1.0


def serve(host: Host, requests: BinaryIO, replies: BinaryIO) -> None:
    """:param requests: unbuffered, so that `select` sees what is unread."""

    def reply(**fields: Any) -> None:
        # The sender may be dead, and the work must go on.
        with contextlib.suppress(BrokenPipeError):
            replies.write(json.dumps(fields).encode() + b"\n")

    try:
        request = Request.parse(requests.readline())
        arrival = Arrival(host, Access(host.settings), request.uuid)
        if request.verb == "check":
            return reply(room=arrival.check(request))
        if request.verb in ("release", "give-up"):
            holder, detail = handover.release(host, request)
            return reply(holder=holder.name, detail=detail)
        with notes.locked(request.uuid, host.settings.timeout):
            if request.verb == "receive":
                reply(is_wired=_prepare(arrival, request))
            with _reconciling(arrival) as reconciler:
                is_gone = request.verb == "settle" or _await_guest(
                    arrival, requests
                )
                runs_here = _settle(arrival, reconciler, is_gone)
                reply(runs_here=runs_here, remark=arrival.delivery.remark)
    except exceptions.XenbridgeError as error:
        reply(error=str(error))


def _prepare(arrival: Arrival, request: Request) -> bool:
    arrival.check(request)
    try:
        return arrival.prepare(request)
    except exceptions.XenbridgeError:
        # If this fails too, the daemon does it.
        with contextlib.suppress(exceptions.XenbridgeError):
            arrival.undo()
        raise


@contextlib.contextmanager
def _reconciling(arrival: Arrival) -> Iterator[Reconciler]:
    """Bind each port here as soon as the guest runs here."""
    reconciler = Reconciler(arrival.host, Role.MOVER)
    reconciler.neutron.access = arrival.access
    reconciler.start()
    for port_id in _ports_of(arrival):
        reconciler.queue.add(port_id)
    try:
        yield reconciler
    finally:
        reconciler.stop()


def _ports_of(arrival: Arrival) -> list[str]:
    return [note.port_id for note in notes.arrivals(arrival.uuid)]


def _await_guest(arrival: Arrival, sender: BinaryIO) -> bool:
    """Wait for the toolstack. Return True if the source has let go."""
    timeout = arrival.host.settings.timeout
    # A source that has lost its power never closes the connection.
    give_up = Deadline.after(timeout)
    while not give_up.expired():
        if select.select([sender], [], [], _PAUSE)[0]:
            return sender.readline().strip() == GONE.encode()
        if domain := domains.find(arrival.uuid):
            if domain.is_running:
                break
            give_up = Deadline.after(timeout)
    return False


def _settle(
    arrival: Arrival, reconciler: Reconciler, is_gone_from_source: bool
) -> bool:
    """Finish or undo the move. Return True if the guest runs here."""
    timeout = arrival.host.settings.timeout
    for _ in Deadline.after(timeout).polling():
        domain = domains.find(arrival.uuid)
        if domain is None:
            arrival.undo()
            return False
        if domain.is_running:
            moved.forget(*moved.keys_of(domain.guest))
            reconciler.settle(lambda: _ports_of(arrival), timeout)
            notes.forget_guest(arrival.uuid)
            return True
        is_ours = notes.is_expected(arrival.uuid)
        if is_gone_from_source and is_ours and domain.is_libvirts:
            domains.resume(domain)
    raise exceptions.ConflictError(
        f"guest {arrival.uuid} has a domain that does not run: see 'xl list'"
    )

# SPDX-License-Identifier: Apache-2.0
"""Serve one request of ``xenbridge migrate``, which comes over ssh.

docs/host-format.md specifies the messages. This end decides by what it sees
on its own host, so it finishes or undoes the move whatever the sender does.
"""

from __future__ import annotations

import contextlib
import json
import select
from typing import Any, BinaryIO

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.ops.migrate import notes
from os_vif_xenbridge.ops.migrate.arrival import Arrival
from os_vif_xenbridge.ops.migrate.link import GONE, Request
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.xen import domains

# The guest's gap includes this pause, unless its ports are wired already.
_SHORT_PAUSE = 0.1
_LONG_PAUSE = 1.0


def serve(host: Host, requests: BinaryIO, replies: BinaryIO) -> None:
    """:param requests: unbuffered, so that `select` sees what is unread."""

    def reply(**fields: Any) -> None:
        # The sender may be dead, and the work must go on.
        with contextlib.suppress(BrokenPipeError):
            replies.write(json.dumps(fields).encode() + b"\n")

    try:
        request = Request.parse(requests.readline())
        arrival = Arrival(host, SharedClient(host.settings), request.uuid)
        if request.verb == "check":
            arrival.check(request.name, request.is_libvirts, request.nics)
            return reply()
        with notes.locked(request.uuid, host.settings.timeout):
            if request.verb == "receive":
                is_wired = _prepare(arrival, request)
                reply(is_wired=is_wired)
                is_gone = _await_guest(arrival, requests, is_wired)
            else:
                is_gone = True
            reply(runs_here=_settle(arrival, is_gone))
    except exceptions.XenbridgeError as error:
        reply(error=str(error))


def _prepare(arrival: Arrival, request: Request) -> bool:
    arrival.check(request.name, request.is_libvirts, request.nics)
    try:
        return arrival.prepare(request.nics)
    except exceptions.XenbridgeError:
        # If this fails too, the daemon does it.
        with contextlib.suppress(exceptions.XenbridgeError):
            arrival.undo()
        raise


def _await_guest(arrival: Arrival, sender: BinaryIO, is_wired: bool) -> bool:
    """Wait for the toolstack. Return True if the source has let go."""
    timeout = arrival.host.settings.timeout
    pause = _LONG_PAUSE if is_wired else _SHORT_PAUSE
    # A source that has lost its power never closes the connection.
    give_up = Deadline.after(timeout)
    while not give_up.expired():
        if select.select([sender], [], [], pause)[0]:
            return sender.readline().strip() == GONE.encode()
        if domain := domains.find(arrival.uuid):
            if domain.is_running:
                break
            give_up = Deadline.after(timeout)
    return False


def _settle(arrival: Arrival, is_gone_from_source: bool) -> bool:
    """Finish or undo the move. Return True if the guest runs here."""
    for _ in Deadline.after(arrival.host.settings.timeout).polling():
        domain = domains.find(arrival.uuid)
        if domain is None:
            arrival.undo()
            return False
        if domain.is_running:
            arrival.finish()
            return True
        is_ours = arrival.uuid in notes.arrivals()
        if is_gone_from_source and is_ours and domain.is_libvirts:
            domains.resume(domain)
    raise exceptions.ConflictError(
        f"guest {arrival.uuid} has a domain that does not run: see 'xl list'"
    )

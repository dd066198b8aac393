# SPDX-License-Identifier: Apache-2.0
"""Undo a failed plug. A stuck back end does not block the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
import logging
import threading

from os_vif_xenbridge import backend
from os_vif_xenbridge.deadline import Deadline

LOG = logging.getLogger(__name__)

_Steps = Sequence[backend.DeferredStep]


def run(
    port_id: str,
    by_backend: Sequence[_Steps],
    deadline: Deadline,
    when_done: Callable[[], None],
) -> None:
    """Undo each back end's steps, last first, and return by the deadline.

    Each back end waits for the previous one for a share of the time. An
    unfinished undo continues after the return, because a guest may be cut off
    until it is done.
    """
    limit = deadline.with_time_to_undo()
    pending = [steps for steps in by_backend if steps]
    threads = []
    while pending:
        if thread := _start(_undo, port_id, pending.pop(), limit):
            threads.append(thread)
            thread.join(deadline.remaining() / (len(pending) + 1))
    if any(thread.is_alive() for thread in threads):
        _start(_await, threads, when_done)
    else:
        when_done()


def _start(
    target: Callable[..., None], *arguments: object
) -> threading.Thread | None:
    thread = threading.Thread(
        target=target, args=arguments, name="xenbridge-undo"
    )
    try:
        thread.start()
    except RuntimeError:
        # No thread is left, which may be why the plug failed.
        target(*arguments)
        return None
    return thread


def _undo(port_id: str, steps: _Steps, limit: Deadline) -> None:
    for step in reversed(steps):
        try:
            step(limit)
        except Exception as error:
            LOG.warning(
                "The failed plug of port %s is not wholly undone; the next "
                "plug or unplug will finish it: %s",
                port_id,
                error,
            )


def _await(threads: list[threading.Thread], then: Callable[[], None]) -> None:
    for thread in threads:
        thread.join()
    then()

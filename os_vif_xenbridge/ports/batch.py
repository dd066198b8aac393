# SPDX-License-Identifier: Apache-2.0
"""Work on many ports. A failure of one does not stop the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
import logging
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.outcomes import FAILED, Outcome

LOG = logging.getLogger(__name__)

# Calls that overlap share their OVSDB transactions.
_PORTS_AT_ONCE = 16
_PROGRESS_EVERY_SECONDS = 2


def each(
    port_ids: Iterable[str], step: Callable[[str], Outcome]
) -> list[Outcome]:
    def attempt(port_id: str) -> Outcome:
        try:
            return step(port_id)
        except exceptions.XenbridgeError as error:
            return Outcome(port_id, FAILED, str(error))
        except Exception as error:
            # The other ports' results must still be reported.
            LOG.debug("port %s failed", port_id, exc_info=True)
            return Outcome(port_id, FAILED, repr(error))

    pool = futures.ThreadPoolExecutor(_PORTS_AT_ONCE)
    try:
        started = [pool.submit(attempt, p) for p in dict.fromkeys(port_ids)]
        _show_progress(started)
    finally:
        # After Ctrl-C, finish the running steps and start no more.
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in started]


def _show_progress(steps: Sequence[futures.Future[Outcome]]) -> None:
    started = time.monotonic()
    while left := futures.wait(steps, _PROGRESS_EVERY_SECONDS).not_done:
        LOG.info(
            "%d of %d ports done after %.0f s",
            len(steps) - len(left),
            len(steps),
            time.monotonic() - started,
        )

# SPDX-License-Identifier: Apache-2.0
"""The one thread of the privsep helper that changes devices.

The kernel makes such changes one at a time anyway. This way one socket
serves them all, and removals that queue up are carried out together.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from concurrent import futures
import contextlib
import functools

import pyroute2

from os_vif_xenbridge.backend import StaleSnapshotError
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux.privsep import links, sysfs

_THREAD = futures.ThreadPoolExecutor(1)
_REMOVALS: collections.deque[tuple[Deadline, Sequence[sysfs.Link]]]
_REMOVALS = collections.deque()

# pyroute2 takes longer to open a socket than to make a bridge.
_route = functools.cache(pyroute2.IPRoute)


def change(deadline: Deadline, action: Callable[[links.Writer], None]) -> None:
    """Make changes until the snapshot proves stale. The caller retries."""
    with contextlib.suppress(StaleSnapshotError):
        _THREAD.submit(
            lambda: action(links.Writer(_route(), deadline))
        ).result()


def remove(deadline: Deadline, unwanted: Sequence[sysfs.Link]) -> None:
    """Only the first of a batch hears of a fault. The others look again."""
    _REMOVALS.append((deadline, unwanted))
    change(deadline, _remove_all_queued)


def _remove_all_queued(writer: links.Writer) -> None:
    if batch := [_REMOVALS.popleft() for _ in range(len(_REMOVALS))]:
        in_time = (each for deadline, each in batch if not deadline.expired())
        writer.remove([link for each in in_time for link in each])

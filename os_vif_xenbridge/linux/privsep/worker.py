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
import dataclasses
import functools

import pyroute2

from os_vif_xenbridge.backend import StaleSnapshotError
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import sysfs
from os_vif_xenbridge.linux.privsep import links


@dataclasses.dataclass
class _Removal:
    deadline: Deadline
    unwanted: Sequence[sysfs.Link]
    is_queued: bool = True


_THREAD = futures.ThreadPoolExecutor(1)
_REMOVALS: collections.deque[_Removal] = collections.deque()

# pyroute2 takes longer to open a socket than to make a bridge.
_route = functools.cache(pyroute2.IPRoute)


def change(deadline: Deadline, action: Callable[[links.Writer], None]) -> None:
    """Make changes until the snapshot proves stale. The caller retries."""
    with contextlib.suppress(StaleSnapshotError):
        _THREAD.submit(
            lambda: action(links.Writer(_route(), deadline))
        ).result()


def remove(deadline: Deadline, unwanted: Sequence[sysfs.Link]) -> None:
    """Delete devices, together with other queued removals.

    Only the first caller of a batch gets an error. The others read again.
    """
    removal = _Removal(deadline, unwanted)
    _REMOVALS.append(removal)
    change(deadline, functools.partial(_remove_all_queued, removal))


def _remove_all_queued(own: _Removal, writer: links.Writer) -> None:
    # An earlier batch has done this removal. Starting the next batch here
    # would release the callers one at a time, and end the batching.
    if not own.is_queued:
        return
    batch = [_REMOVALS.popleft() for _ in range(len(_REMOVALS))]
    for removal in batch:
        removal.is_queued = False
    in_time = (each for each in batch if not each.deadline.expired())
    writer.remove([link for each in in_time for link in each.unwanted])

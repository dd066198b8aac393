# SPDX-License-Identifier: Apache-2.0
"""Take the snapshot of a running guest's disk.

Libvirt's Xen driver has no block jobs. A save and restore would risk the
guest's memory, so the guest is only paused, while its disk's file is copied.
The image is then what the disk would be after a loss of power.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
from typing import Any

from nova.compute import power_state, task_states, vm_states
from nova.virt.libvirt import utils as libvirt_utils
from oslo_concurrency import processutils
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

# Nova's task state while the copy runs.
_COPYING = task_states.IMAGE_PENDING_UPLOAD


def extract(
    host: Any, guest: Any, disk: str, disk_format: str, out: str, wanted: str
) -> None:
    """Write the disk and its backing file to `out`, in the wanted format."""
    copy = f"{out}.copy"
    with _paused(host, guest):
        # Only what the guest has written. The slow conversion comes after.
        processutils.execute(
            "cp", "--reflink=auto", "--sparse=auto", "--", disk, copy
        )
    libvirt_utils.extract_snapshot(copy, disk_format, out, wanted)


@contextlib.contextmanager
def _paused(host: Any, guest: Any) -> Iterator[None]:
    if guest.get_power_state(host) != power_state.RUNNING:
        yield
        return
    guest.pause()
    try:
        yield
    finally:
        guest.resume()


def unpause_if_interrupted(host: Any, instance: Any) -> None:
    """Let a guest run on, if nova-compute ended during the copy."""
    if (instance.vm_state, instance.task_state) != (
        vm_states.ACTIVE,
        _COPYING,
    ):
        return
    try:
        host.unpause(instance)
    except Exception as error:
        # One guest must not keep nova-compute from starting.
        LOG.error("Cannot unpause the guest: %s", error, instance=instance)

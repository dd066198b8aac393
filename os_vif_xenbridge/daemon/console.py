# SPDX-License-Identifier: Apache-2.0
"""Bound the disk space of the ``console.log`` of each of nova's guests.

On Xen, QEMU writes the file itself, without virtlogd, and never opens it
again. So the file cannot be rotated. Old output becomes a hole: the length
grows, but the space does not, and nova reads only the last 100 KB.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import time
from xml.etree import ElementTree

from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.xen import domains

_LIMIT = 2 * 2**20
_KEPT = 2**20
_INTERVAL = 1.0
_PUNCH_HOLE_AND_KEEP_SIZE = 0x02 | 0x01
_MAX_GUESTS = 4096
_LOG = "domain/devices/serial[@type='file']/source"


class Trimmer(threads.Task):
    purpose = "trim the console logs"

    def __init__(self) -> None:
        self._failures = threads.FailureLog()

    def step(self) -> None:
        time.sleep(_INTERVAL)
        for status in domains.RUNNING_UNDER_LIBVIRT.glob("*.xml"):
            try:
                with contextlib.suppress(FileNotFoundError):
                    for log in _logs(str(status), status.stat().st_mtime_ns):
                        _trim(log)
                self._failures.succeeded(status)
            except OSError as error:
                what = f"Cannot trim the console log of {status.stem}"
                self._failures.failed(status, what, error)


@functools.lru_cache(_MAX_GUESTS)
def _logs(status: str, version: int) -> list[str]:
    """Return the log of a running guest, if nova has defined the guest."""
    try:
        guest = ElementTree.parse(status)
    except ElementTree.ParseError as error:
        raise OSError(f"{status} is not XML: {error}") from None
    metadata = guest.iterfind("domain/metadata/*")
    if not any(domains.NOVAS_NAMESPACE in each.tag for each in metadata):
        return []
    return [source.get("path", "") for source in guest.iterfind(_LOG)]


def _trim(path: str) -> None:
    if os.lstat(path).st_blocks * 512 <= _LIMIT:
        return
    # The directory is nova's, and we are root.
    descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    try:
        old = os.fstat(descriptor).st_size - _KEPT
        if old > 0 and not _punch_hole(descriptor, old):
            _rewrite_tail(descriptor, old)
    finally:
        os.close(descriptor)


def _punch_hole(descriptor: int, length: int) -> bool:
    """Free the start of the file. False if the file system cannot."""
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    span = ctypes.c_int64(0), ctypes.c_int64(length)
    if fallocate(descriptor, _PUNCH_HOLE_AND_KEEP_SIZE, *span) == 0:
        return True
    if (code := ctypes.get_errno()) == errno.EOPNOTSUPP:
        return False
    raise OSError(code, os.strerror(code))


def _rewrite_tail(descriptor: int, offset: int) -> None:
    """Trim a file on NFS before 4.2. Output during the read is lost."""
    tail = os.pread(descriptor, 2 * _KEPT, offset)
    os.ftruncate(descriptor, 0)
    os.pwrite(descriptor, tail, offset)

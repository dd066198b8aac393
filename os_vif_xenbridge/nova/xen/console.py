# SPDX-License-Identifier: Apache-2.0
"""Bound the disk space of each guest's ``console.log``.

On Xen, QEMU writes the file itself, without virtlogd, and never opens it
again. So the file cannot be rotated. Old output becomes a hole: the length
grows, but the space does not, and nova reads only the last 100 KB.
"""

from __future__ import annotations

import ctypes
import errno
import os
import threading

from nova.privsep import path as privileged_path
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

_LIMIT = 2 * 2**20
_KEPT = 2**20
_INTERVAL = 1.0
_PUNCH_HOLE_AND_KEEP_SIZE = 0x02 | 0x01


class Trimmer:
    """Trims the logs in a thread. Nova's periodic tasks are too rare."""

    def __init__(self) -> None:
        # Not all of instances_path: other hosts may share that directory.
        self._paths: set[str] = set()
        self._failing: set[str] = set()
        self._stopping = threading.Event()

    def watch(self, path: str) -> None:
        self._paths.add(path)

    def start(self) -> None:
        threading.Thread(
            target=self._run, name="xenbridge-console", daemon=True
        ).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.wait(_INTERVAL):
            for path in self._paths.copy():
                self._visit(path)

    def _visit(self, path: str) -> None:
        try:
            _trim(path)
            self._failing.discard(path)
        except FileNotFoundError:
            # While the directory is there, QEMU may yet create the file.
            if not os.path.isdir(os.path.dirname(path)):
                self._paths.discard(path)
        except Exception as error:
            # An error for one guest must not stop the trimming for the others.
            if path not in self._failing:
                LOG.error("Cannot trim %s: %s", path, error)
            self._failing.add(path)


def _trim(path: str) -> None:
    if os.stat(path).st_blocks * 512 <= _LIMIT:
        return
    descriptor = _open(path)
    try:
        old = os.fstat(descriptor).st_size - _KEPT
        if old > 0 and not _punch_hole(descriptor, old):
            _rewrite_tail(descriptor, old)
    finally:
        os.close(descriptor)


def _open(path: str) -> int:
    try:
        return os.open(path, os.O_RDWR)
    except PermissionError:
        # Nova creates the file at the first boot. If it was removed since,
        # QEMU has made it again, as root.
        privileged_path.chown(path, uid=os.geteuid())
        return os.open(path, os.O_RDWR)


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

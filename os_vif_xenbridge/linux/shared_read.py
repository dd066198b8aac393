# SPDX-License-Identifier: Apache-2.0
"""Let calls that overlap share one slow read of the host."""

from __future__ import annotations

from collections.abc import Callable
import math
import threading
import time
from typing import Generic, TypeVar

from os_vif_xenbridge.deadline import Deadline

T = TypeVar("T")


class SharedRead(Generic[T]):
    """Each caller gets the result of a read that began after its call."""

    _result: T

    def __init__(self, read: Callable[[Deadline], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._began_at = -math.inf

    def __call__(self, deadline: Deadline) -> T:
        called_at = time.monotonic()
        with self._lock:
            if self._began_at <= called_at:
                now = time.monotonic()
                self._result, self._began_at = self._read(deadline), now
            return self._result

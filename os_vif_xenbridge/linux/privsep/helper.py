# SPDX-License-Identifier: Apache-2.0
"""Call the privsep helper by a deadline, and replace one that has failed.

oslo.privsep alone puts no limit on starting a helper, keeps a frozen one
for ever, and can start two when several threads find it dead.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import os
import threading
from typing import TYPE_CHECKING, Any
import weakref

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import opts
from os_vif_xenbridge.deadline import Deadline

if TYPE_CHECKING:
    from os_vif_xenbridge.linux.privsep import channel

_ATTEMPTS = 3
_MAX_START_SECONDS = 60
_REPLY_SECONDS = 0.25
# Few enough to fit in the socket's buffer, so that sending never blocks.
_MAX_REQUESTS = 32


class _DiedError(Exception):
    """The helper died before it answered."""


class Helper:
    """Starts a helper at the first call, and ends it when collected."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_MAX_REQUESTS)
        self._process: _Process | None = None
        self._let_go: weakref.finalize[[], Helper] | None = None

    def call(
        self, subject: str, deadline: Deadline, name: str, *arguments: object
    ) -> Any:
        """Run a function of `privileged`; `subject` begins any error."""
        try:
            with self._slot(deadline):
                for _ in range(_ATTEMPTS):
                    with (
                        contextlib.suppress(_DiedError),
                        self._in_use() as process,
                    ):
                        return process.request(deadline, name, arguments)
            raise exceptions.UnavailableError(
                f"the privsep helper died {_ATTEMPTS} times in a row"
            )
        except exceptions.XenbridgeError as error:
            raise type(error)(f"{subject}: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._retire()

    @contextlib.contextmanager
    def _slot(self, deadline: Deadline) -> Iterator[None]:
        if not self._slots.acquire(timeout=deadline.remaining()):
            raise exceptions.TimedOutError("the privsep helper stayed busy")
        try:
            yield
        finally:
            self._slots.release()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[_Process]:
        with self._lock:
            if self._process is None or self._process.has_failed():
                self._retire()
                self._process = _Process()
                self._let_go = weakref.finalize(self, self._process.release)
                self._process.start()
            process = self._process
            process.hold()
        try:
            yield process
        finally:
            process.release()

    def _retire(self) -> None:
        if self._let_go:
            self._let_go()
        self._process = None


class _Process:
    """One helper process, which ends when its last holder releases it.

    A call waits for a frozen helper until its deadline. If it were sent to a
    second helper, the first could resume and repeat it later.
    """

    def __init__(self) -> None:
        # The garbage collector may release it from within `hold`.
        self._lock = threading.RLock()
        self._holders = 1
        self._owner = os.getpid()
        self._channel: channel.Channel | None = None
        self._started = threading.Event()
        self._start_by = Deadline.after(_MAX_START_SECONDS)
        self._failure = ""

    def start(self) -> None:
        self.hold()
        threading.Thread(
            target=self._start, name="xenbridge-privsep-start", daemon=True
        ).start()

    def hold(self) -> None:
        with self._lock:
            self._holders += 1

    def release(self) -> None:
        if os.getpid() != self._owner:
            return  # A forked child is exiting. The helper is its parent's.
        with self._lock:
            self._holders -= 1
            if self._channel and not self._holders:
                self._channel.hang_up()

    def has_failed(self) -> bool:
        if self._failure:
            return True
        if self._channel is None:
            return self._start_by.expired()
        return not self._channel.running

    def request(
        self, deadline: Deadline, name: str, arguments: tuple[object, ...]
    ) -> Any:
        opened = self._opened(deadline)
        patience = deadline.remaining()
        if not patience:
            raise exceptions.TimedOutError("no time left to change devices")
        # The helper gives up first, so that only a stuck one is silent.
        give_up_at = deadline.at - min(_REPLY_SECONDS, patience / 10)
        try:
            return opened.request(
                name, *arguments, give_up_at, timeout=patience
            )
        except TimeoutError:
            self._failure = "the privsep helper did not answer in time"
            raise exceptions.TimedOutError(self._failure) from None
        except OSError as error:
            self._failure = str(error)
            raise _DiedError from None

    def _opened(self, deadline: Deadline) -> channel.Channel:
        if not self._started.wait(deadline.remaining()):
            raise exceptions.TimedOutError(
                "the privsep helper did not start in time"
            )
        if self._channel is None:
            raise exceptions.UnavailableError(
                f"cannot start the privsep helper ({self._failure}): see "
                f"helper_command in [{opts.PRIVSEP_GROUP}]"
            )
        return self._channel

    def _start(self) -> None:
        try:
            # It is slow to import, and most processes never change a device.
            from os_vif_xenbridge.linux.privsep import channel

            self._channel = channel.Channel()
        except Exception as error:
            self._failure = str(error) or repr(error)
        finally:
            self._started.set()
            self.release()

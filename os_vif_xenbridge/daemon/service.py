# SPDX-License-Identifier: Apache-2.0
"""The daemon's main thread: signals, systemd, and reloading the options."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import logging
import os
import signal
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.daemon import duties, server, systemd
from os_vif_xenbridge.daemon.report import Report
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.pool import config
from os_vif_xenbridge.reconcile import threads

LOG = logging.getLogger(__name__)

_PAUSE = 1.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# One step of a thread is a few calls, each of which may take `timeout`.
_TIMEOUTS_OF_A_STUCK_THREAD = 10
_MIN_SECONDS_OF_A_STUCK_THREAD = 60
_SECONDS_FOR_THE_FIRST_PASS = 30


class Service:
    def __init__(
        self,
        settings: Settings,
        config_files: Sequence[str],
        bridge: str | None,
        textfile: str | None,
    ) -> None:
        self._config_files = config_files
        self._bridge = bridge
        self._report = Report(textfile)
        self._failures = threads.FailureLog()
        self._loaded = self._seen = files.version(config_files)
        self._signals: set[int] = set()
        self._pool = config.load()
        self._duty = self._new_duty(settings)

    def run(self) -> None:
        """Run until SIGTERM or SIGINT. Raise if a thread dies or is stuck."""
        for number in _SIGNALS:
            signal.signal(number, lambda got, _: self._signals.add(got))
        with contextlib.ExitStack() as stack:
            if self._pool or not self._duty.settings.is_remote:
                stack.enter_context(
                    server.serving(
                        lambda words: self._duty.answer(words), self._trouble
                    )
                )
            self._duty.start()
            stack.callback(lambda: self._duty.stop())
            self._await_first_pass()
            systemd.notify("READY=1")
            LOG.info("Started, with process id %d", os.getpid())
            while self._signals <= {signal.SIGHUP}:
                if trouble := self._trouble():
                    raise exceptions.UnavailableError(
                        f"Ending, since {trouble}"
                    )
                self._turn()
                time.sleep(_PAUSE)
            systemd.notify("STOPPING=1")
        LOG.info("Stopped")

    def _await_first_pass(self) -> None:
        for _ in Deadline.after(_SECONDS_FOR_THE_FIRST_PASS).polling(0.05):
            if self._duty.is_ready():
                return
        LOG.warning("The first check of the host is not finished yet")

    def _turn(self) -> None:
        systemd.notify("WATCHDOG=1")
        self._duty.report(self._report)
        try:
            self._reload_if_due()
        except exceptions.XenbridgeError as error:
            self._failures.failed("reload", "Keeping the old options", error)

    def _trouble(self) -> str:
        timeout = self._duty.settings.timeout
        return self._duty.threads.trouble(
            max(
                _TIMEOUTS_OF_A_STUCK_THREAD * timeout,
                _MIN_SECONDS_OF_A_STUCK_THREAD,
            )
        )

    def _reload_if_due(self) -> None:
        is_requested = signal.SIGHUP in self._signals
        self._signals.discard(signal.SIGHUP)
        before, self._seen = self._seen, files.version(self._config_files)
        # An editor may still be saving a file that has only just changed.
        if not (is_requested or self._loaded != before == self._seen):
            return
        settings, pool = files.reload(self._config_files), config.load()
        self._loaded = self._seen
        self._failures.succeeded("reload")
        if is_requested or (settings, pool) != (
            self._duty.settings,
            self._pool,
        ):
            self._pool = pool
            new = self._new_duty(settings)
            with self._duty.replaced():
                new.start()
                self._duty = new
            LOG.info("Reloaded the options")

    def _new_duty(self, settings: Settings) -> duties.Duty:
        if self._pool is None:
            return duties.HostDuty(settings, self._bridge)
        # Most hosts have no pool, and XenAPI may not be installed.
        from os_vif_xenbridge.daemon.pool import PoolDuty

        return PoolDuty(settings, self._pool)

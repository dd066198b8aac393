# SPDX-License-Identifier: Apache-2.0
"""The daemon's main thread: signals, systemd, and reloading the options."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import logging
import os
import signal
import threading
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.daemon import server, systemd
from os_vif_xenbridge.daemon.report import Report
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug import handler
from os_vif_xenbridge.migration import handover
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.reconciler import Reconciler

LOG = logging.getLogger(__name__)

_PAUSE = 1.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# One step of a thread is a few calls, each of which may take `timeout`.
_TIMEOUTS_OF_A_STUCK_THREAD = 10
_MIN_SECONDS_OF_A_STUCK_THREAD = 60
_XENS_LIMIT_FOR_A_SCRIPT = 40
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
        self._report = Report(settings, textfile)
        self._failures = threads.FailureLog()
        self._loaded = self._seen = files.version(config_files)
        self._signals: set[int] = set()
        self._reconciler = self._new_reconciler(settings)

    def run(self) -> None:
        """Run until SIGTERM or SIGINT. Raise if a thread dies or is stuck."""
        for number in _SIGNALS:
            signal.signal(number, lambda got, _: self._signals.add(got))
        with contextlib.ExitStack() as stack:
            if not self._reconciler.host.settings.is_remote:
                stack.enter_context(
                    server.serving(
                        lambda request: handler.handle(
                            request, self._reconciler
                        ),
                        self._trouble,
                    )
                )
            self._reconciler.start()
            stack.callback(lambda: self._reconciler.stop())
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
        """It shuts the gates of unfiltered ports. Guests start after it."""
        for _ in Deadline.after(_SECONDS_FOR_THE_FIRST_PASS).polling(0.05):
            if not self._reconciler.queue.keys():
                return
        LOG.warning("The first check of the host is not finished yet")

    def _turn(self) -> None:
        systemd.notify("WATCHDOG=1")
        self._report.publish(self._reconciler)
        try:
            self._reload_if_due()
        except exceptions.XenbridgeError as error:
            self._failures.failed("reload", "Keeping the old options", error)

    def _trouble(self) -> str:
        timeout = self._reconciler.host.settings.timeout
        return self._reconciler.threads.trouble(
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
        settings = files.reload(self._config_files)
        self._loaded = self._seen
        self._failures.succeeded("reload")
        if is_requested or settings != self._reconciler.host.settings:
            self._replace_reconciler(settings)
            LOG.info("Reloaded the options")

    def _replace_reconciler(self, settings: Settings) -> None:
        old, new = self._reconciler, self._new_reconciler(settings)
        new.start()
        self._reconciler, self._report.settings = new, settings
        threading.Thread(target=_retire, args=[old], daemon=True).start()

    def _new_reconciler(self, settings: Settings) -> Reconciler:
        local = handler.local(settings)
        is_shared = local == settings or settings.is_remote
        return Reconciler(
            Host(settings),
            Role.DAEMON,
            script_host=None if is_shared else Host(local),
            bridge=self._bridge,
            observer=self._report,
            ask_holder=handover.ask,
        )


def _retire(reconciler: Reconciler) -> None:
    """Let the starts that it has accepted end, and then stop it."""
    for _ in Deadline.after(_XENS_LIMIT_FOR_A_SCRIPT).polling():
        if not reconciler.starts.are_pending():
            break
    reconciler.stop()
    reconciler.host.close()

# SPDX-License-Identifier: Apache-2.0
"""What the daemon looks after: this host, or a pool."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import threading
from typing import Protocol

from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.daemon import console
from os_vif_xenbridge.daemon.report import Collector, Report
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.health import check
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug import handler
from os_vif_xenbridge.hotplug.request import Request
from os_vif_xenbridge.migration import handover
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.reconciler import Reconciler

_XENS_LIMIT_FOR_A_SCRIPT = 40


class Duty(Protocol):
    settings: Settings
    threads: threads.Threads

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def replaced(self) -> contextlib.AbstractContextManager[None]:
        """End this one, before or after the block that starts the next."""

    def is_ready(self) -> bool:
        """Return True if guests may start."""

    def answer(self, words: Sequence[str]) -> str:
        """Answer a request on the daemon's socket, or raise."""

    def report(self, report: Report) -> None: ...


class HostDuty:
    def __init__(self, settings: Settings, bridge: str | None) -> None:
        local = handler.local(settings)
        is_shared = local == settings or settings.is_remote
        self._collector = Collector(settings, "check the host")
        self._reconciler = Reconciler(
            Host(settings),
            Role.DAEMON,
            script_host=None if is_shared else Host(local),
            bridge=bridge,
            observer=self._collector,
            ask_holder=handover.ask,
        )
        self._of_neutron: list[check.Finding] = []
        self._trimming = threads.Threads()
        self.settings = settings
        self.threads = self._reconciler.threads

    def start(self) -> None:
        self._reconciler.start()
        # Not among our threads: a dead NFS server must not end the daemon.
        self._trimming.start("console", console.Trimmer())

    def stop(self) -> None:
        self._trimming.stopped.set()
        self._reconciler.stop()

    @contextlib.contextmanager
    def replaced(self) -> Iterator[None]:
        yield
        threading.Thread(target=self._retire, daemon=True).start()

    def is_ready(self) -> bool:
        # The first pass shuts the gates of unfiltered ports.
        return not self._reconciler.queue.keys()

    def answer(self, words: Sequence[str]) -> str:
        return handler.handle(Request.parse(words), self._reconciler)

    def report(self, report: Report) -> None:
        before = self._of_neutron
        self._of_neutron = check.of_neutron(self._reconciler.neutron.view)
        if self._collector.take_news() or self._of_neutron != before:
            if result := self._collector.result():
                result.findings.extend(self._of_neutron)
                report.publish(result, self._reconciler.queue)
            elif self._collector.failure:
                report.publish_failure()
        report.log_lasting()

    def _retire(self) -> None:
        """Let the starts that it has accepted end, and then stop it."""
        for _ in Deadline.after(_XENS_LIMIT_FOR_A_SCRIPT).polling():
            if not self._reconciler.starts.are_pending():
                break
        self.stop()
        self._reconciler.host.close()

# SPDX-License-Identifier: Apache-2.0
"""The daemon's main loop: check the host, repair it, and report."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import signal
import socket
import threading
import time

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.daemon import server, systemd
from os_vif_xenbridge.daemon.follower import Follower
from os_vif_xenbridge.daemon.moves import Moves
from os_vif_xenbridge.daemon.poller import Poller
from os_vif_xenbridge.daemon.report import Report
from os_vif_xenbridge.host import Host, announcer, watcher
from os_vif_xenbridge.host.backoff import Backoff
from os_vif_xenbridge.hotplug import handler
from os_vif_xenbridge.hotplug.request import Request
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.ops import adopt, check, inventory, reconcile, upkeep
from os_vif_xenbridge.ops.neutron.unattended import SharedClient

LOG = logging.getLogger(__name__)

_MIN_PAUSE = 5.0
_MAX_PAUSE = 60.0
_PAUSE_PER_CPU_SECOND = 50


class Service:
    def __init__(
        self, settings: Settings, bridge: str | None, textfile: str | None
    ) -> None:
        self._settings = settings
        self._bridge = bridge
        self._report = Report(textfile)
        self._neutron = SharedClient(settings)
        self._poller = Poller(
            self._neutron, settings.neutron_poll_interval, self._wake
        )
        self._moves = Moves(
            self._local_host, self._neutron, lambda: self._poller.view
        )
        self._follower = Follower(
            self._neutron, settings.neutron_poll_interval, self._look_again
        )
        self._backoff = Backoff()
        # The loop and the script share a host, unless their switches differ.
        self._hosts = functools.lru_cache(maxsize=2)(_watched_host)
        self._hosts_lock = threading.Lock()
        # An Event would take a lock, which a signal handler must not do.
        self._alarm, self._bell = socket.socketpair()
        self._is_stopping = False

    def run(self) -> None:
        """Run until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        with contextlib.ExitStack() as stack:
            if not self._settings.is_remote:
                stack.enter_context(server.serving(self._start_guest))
            systemd.notify("READY=1")
            LOG.info("Started, with process id %d", os.getpid())
            self._loop()
            systemd.notify("STOPPING=1")
        LOG.info("Stopped")

    def _loop(self) -> None:
        pause = self._run_pass()
        # It needs the ports that the first pass has found.
        self._poller.start()
        if not self._settings.xenapi_url:
            self._moves.start()
        while True:
            systemd.notify("WATCHDOG=1")
            if select.select([self._alarm], [], [], pause)[0]:
                self._alarm.recv(4096)
            if self._is_stopping:
                return
            pause = self._run_pass()

    def _run_pass(self) -> float:
        """Check and repair the host. Return the pause until the next pass."""
        started = time.thread_time()
        try:
            self._check_and_repair(self._host_for(files.current_settings()))
        except Exception as error:
            if not isinstance(error, exceptions.XenbridgeError):
                LOG.exception("The check failed")
            self._report.failure(error)
            return _MIN_PAUSE
        pause = (time.thread_time() - started) * _PAUSE_PER_CPU_SECOND
        return min(max(pause, _MIN_PAUSE), _MAX_PAUSE)

    def _check_and_repair(self, host: Host) -> None:
        snapshot = self._snapshot(host)
        for outcome in upkeep.repair_due(host, snapshot, self._backoff):
            LOG.log(
                logging.WARNING if outcome.is_trouble else logging.INFO,
                "Repair of port %s: %s: %s",
                *outcome,
            )
            # The next pass reports what is left.
            self._wake()
        strays = adopt.plan(
            snapshot, host.settings, files.has_per_port_bridge()
        )
        self._report.findings(snapshot, check.host_findings(snapshot, strays))

    def _snapshot(self, host: Host) -> HostSnapshot:
        snapshot = host.inspect(inventory.snapshot_on(host, self._bridge))
        self._poller.plugged = snapshot.wirings
        self._moves.departures.watch_all(snapshot)
        self._follower.notice(host, snapshot)
        return reconcile.compare(snapshot, self._poller.view)

    def _start_guest(self, request: Request) -> str:
        return handler.handle(
            request, self._local_host(), self._neutron, self._moves.attached
        )

    def _local_host(self) -> Host:
        return self._host_for(handler.local(files.current_settings()))

    def _host_for(self, settings: Settings) -> Host:
        with self._hosts_lock:
            return self._hosts(settings)

    def _look_again(self) -> None:
        self._poller.ask_now()
        self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._bell.send(b".", socket.MSG_DONTWAIT)

    def _stop(self, *signal_and_frame: object) -> None:
        self._is_stopping = True
        self._wake()


def _watched_host(settings: Settings) -> Host:
    host = Host(settings)
    watcher.start(host)
    announcer.start(host)
    return host

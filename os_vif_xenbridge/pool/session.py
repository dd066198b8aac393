# SPDX-License-Identifier: Apache-2.0
"""One member, in the daemon: its SSH link, its reconciler and its agent.

Whatever takes the member's flows away, such as a reboot, a reset or the end of
ovs-vswitchd, ends all three. They then start again in a safe order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
import contextlib
import functools
import logging
import socket
import subprocess
import threading
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.host import DAEMON_SOCKET, Host
from os_vif_xenbridge.model.pool import MemberSwitch, PhysicalLink
from os_vif_xenbridge.pool import agent, config, dom0, ssh
from os_vif_xenbridge.pool.placements import Placements
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.queue import Backoff
from os_vif_xenbridge.reconcile.reconciler import Observer, Reconciler

LOG = logging.getLogger(__name__)

_SECONDS = 0.5
_MAX_PAUSE_BEFORE_AN_AGENT = 60


class Session(threads.Task):
    """:param links: returns the member's physical links, once XAPI is read."""

    def __init__(
        self,
        member: config.Member,
        settings: Settings,
        placements: Placements,
        links: Callable[[], Sequence[PhysicalLink]],
        observer: Observer,
    ) -> None:
        self.purpose = f"serve member {member.host}"
        self.member = member
        self._observer = observer
        self.link: ssh.Link | None = None
        self.reconciler: Reconciler | None = None
        self._settings = settings
        self._placements = placements
        self._links = links
        self._stack = contextlib.ExitStack()
        self._agent: subprocess.Popen[bytes] | None = None
        self._agent_starts = Backoff(_MAX_PAUSE_BEFORE_AN_AGENT)
        self._has_had_agent = False

    def step(self) -> None:
        link = self.link or self._connect()
        if links := self._links():
            self._host.make_links(links)
            if switch := self._host.member_switch(links):
                self._serve(link, links, switch)
        self._watch_vswitchd(link)

    def close(self) -> None:
        self.reconciler, self._has_had_agent = None, False
        self._stop_agent()
        self._stack.close()
        self.link = None

    def wake(self, port_id: str) -> None:
        if reconciler := self.reconciler:
            reconciler.queue.add(port_id)

    def _serve(
        self,
        link: ssh.Link,
        links: Sequence[PhysicalLink],
        switch: MemberSwitch,
    ) -> None:
        has_lost_agent = self._has_had_agent and not switch.has_agent
        if self.reconciler is None:
            self._begin(links, switch)
        elif has_lost_agent or not switch.is_open:
            raise exceptions.UnavailableError("Open vSwitch was reset")
        self._has_had_agent = switch.has_agent
        self._keep_agent(link, links, switch)

    def _watch_vswitchd(self, link: ssh.Link) -> None:
        with contextlib.suppress(TimeoutError):
            with contextlib.suppress(ConnectionError):
                self._vswitchd.recv(1)
            # At once, before the agent lets all frames pass for a moment.
            self._stop_agent()
            time.sleep(_SECONDS)
            link.require_up()
            raise exceptions.UnavailableError("ovs-vswitchd has ended")

    def _connect(self) -> ssh.Link:
        # Dom0 may still hold the port and the socket of a link that broke.
        self._port, keep = _free_port(), self._stack.enter_context
        own = f"{dom0.DAEMON_SOCKET}.{time.time_ns()}"
        link = keep(
            ssh.link(
                self.member.address,
                f"{dom0.install()}\nln -sfn {own} {dom0.DAEMON_SOCKET}\n"
                f"trap 'rm -f {own}' EXIT",
                (
                    f"{own}:{DAEMON_SOCKET}",
                    f"{self._port}:127.0.0.1:{self._port}",
                ),
            )
        )
        self._host = Host(link.switch(self._settings, self.member))
        # A worker may still wait for the old link.
        self._stack.callback(
            threading.Thread(target=self._host.close, daemon=True).start
        )
        self._vswitchd = keep(self._host.connect_to_vswitchd())
        self._vswitchd.settimeout(_SECONDS)
        self.link = link
        return link

    def _begin(
        self, links: Sequence[PhysicalLink], switch: MemberSwitch
    ) -> None:
        if not (switch.is_open and switch.has_agent):
            # A new agent lets all frames pass, until it has the firewalls.
            self._host.shut_gates()
            self._host.open_links(links)
        uuid = self.member.uuid
        reconciler = Reconciler(
            self._host,
            Role.MEMBER,
            observer=self._observer,
            ask_pool=functools.partial(self._placements.on_member, uuid),
        )
        self._stack.callback(reconciler.stop)
        reconciler.start()
        self.reconciler = reconciler
        self._agent_starts.clear()
        for port_id in self._placements.ports_of(uuid):
            self.wake(port_id)
        LOG.info("Connected to member %s", self.member.host)

    def _keep_agent(
        self,
        link: ssh.Link,
        links: Sequence[PhysicalLink],
        switch: MemberSwitch,
    ) -> None:
        if self._agent and (status := self._agent.poll()) is not None:
            host = self.member.host
            LOG.warning(
                "The agent of %s has ended with status %d", host, status
            )
            self._agent = None
        if self._agent is None and not self._agent_starts.remaining():
            self._agent_starts.count()
            self._agent = agent.start(
                *(self.member.host, link.directory, self._port),
                *(links, switch.datapath),
            )

    def _stop_agent(self) -> None:
        if self._agent:
            self._agent.kill()
            self._agent.wait()
            self._agent = None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])

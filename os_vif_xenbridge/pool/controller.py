# SPDX-License-Identifier: Apache-2.0
"""Put the pool's sources, its queue, its workers and its members together."""

from __future__ import annotations

from collections.abc import Mapping
import functools
import itertools

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model.pool import PhysicalLink
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.neutron.connection import TemporaryError
from os_vif_xenbridge.pool import convert, networks
from os_vif_xenbridge.pool.config import Config, Member
from os_vif_xenbridge.pool.nics import Nics
from os_vif_xenbridge.pool.placements import Placements
from os_vif_xenbridge.pool.records import NicKey
from os_vif_xenbridge.pool.session import Session
from os_vif_xenbridge.pool.xapi import Xapi
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.queue import Queue
from os_vif_xenbridge.reconcile.reconciler import Observer

_WORKERS = 8
_ROUTINE_WORKERS = 2
_SECONDS_FOR_AN_EVENT = 20
_SECONDS_BETWEEN_NETWORK_LISTS = 5
_SECONDS_AFTER_A_REFUSED_LOGIN = 45
_SECONDS_TO_STOP = 10


class Controller:
    """:param observers: of each member's reconciler."""

    def __init__(
        self,
        config: Config,
        settings: Settings,
        observers: Mapping[Member, Observer],
    ) -> None:
        self.config = config
        self.settings = settings
        self.threads = threads.Threads()
        self.queue = Queue(_ROUTINE_WORKERS)
        self.access = Access(settings, config.cloud)
        self.placements = Placements(
            lambda key: self.queue.add(str(key)),
            lambda member, port_id: self.sessions[member].wake(port_id),
        )
        self.sessions = {
            each.uuid: Session(
                *(each, settings, self.placements),
                *(
                    functools.partial(self._links_of, each.uuid),
                    observers[each],
                ),
            )
            for each in config.members
        }
        self.nics = Nics(config, self.access, self.placements, self.xapi)
        self._events = _XapiSource(self)
        self._neutron = _NeutronSource(self)

    def start(self) -> None:
        for session in self.sessions.values():
            self.threads.start(session.member.host, session)
        self.threads.start("xapi", self._events)
        self.threads.start("neutron", self._neutron)
        for number in range(_WORKERS):
            self.threads.start(f"nic-{number}", _Work(self, self._neutron))

    def stop(self) -> None:
        """Return once the links and the agents have ended."""
        self.threads.stopped.set()
        for _ in Deadline.after(_SECONDS_TO_STOP).polling():
            if not any(session.link for session in self.sessions.values()):
                return
        for session in self.sessions.values():
            session.close()

    def xapi(self) -> Xapi:
        if self._events.xapi is None:
            raise exceptions.UnavailableError("no member's XAPI answers")
        return self._events.xapi

    def _links_of(self, member: str) -> list[PhysicalLink]:
        if (xapi := self._events.xapi) is None:
            return []
        return xapi.records.links(member, self.config.physnets)


class _XapiSource(threads.Task):
    purpose = "follow XAPI's events"

    def __init__(self, pool: Controller) -> None:
        self.xapi: Xapi | None = None
        self._pool = pool
        self._turns = itertools.count()

    def step(self) -> None:
        if self.xapi:
            for key in self.xapi.follow(_SECONDS_FOR_AN_EVENT):
                self._pool.queue.add(str(key), urgent=True)
            return
        sessions = self._pool.sessions.values()
        if not (links := [each.link for each in sessions if each.link]):
            self._pool.threads.stopped.wait(0.1)
            return
        link = links[next(self._turns) % len(links)]
        xapi = Xapi(link, self._pool.settings)
        keys = xapi.follow()
        xapi.require_pool(self._pool.config.uuid)
        self.xapi = xapi
        # A NIC may have gone while there was no link.
        for key in {*keys, *self._pool.nics.ports.copy()}:
            self._pool.queue.add(str(key))

    def close(self) -> None:
        xapi, self.xapi = self.xapi, None
        if xapi:
            xapi.close()


class _NeutronSource(threads.Task):
    """Neutron sends no event, so this polls: the networks often."""

    purpose = "follow neutron's networks and ports"

    def __init__(self, pool: Controller) -> None:
        self.has_answered = False
        self._pool = pool
        self._next_full_read = self._next_login = Deadline.after(0)

    def step(self) -> None:
        pool, nics = self._pool, self._pool.nics
        try:
            xapi = pool.xapi()
        except exceptions.UnavailableError:
            pool.threads.stopped.wait(0.1)
            return
        found = networks.read(self._log_in(), xapi.records)
        before, nics.networks = nics.networks, found
        if found != before or self._next_full_read.expired():
            self._read_ports()
        networks.follow(xapi, found, dict(pool.config.physnets))
        convert.move_vifs(xapi, nics.ports.copy().values())
        pool.threads.stopped.wait(_SECONDS_BETWEEN_NETWORK_LISTS)

    def close(self) -> None:
        self._next_full_read = Deadline.after(0)
        self._pool.access.reset()

    def _log_in(self) -> Neutron:
        # Keystone locks an account after too many wrong passwords.
        self._pool.threads.stopped.wait(self._next_login.remaining())
        try:
            return self._pool.access.client()
        except TemporaryError:
            raise
        except exceptions.XenbridgeError:
            self.has_answered = False
            self._next_login = Deadline.after(_SECONDS_AFTER_A_REFUSED_LOGIN)
            raise

    def _read_ports(self) -> None:
        pool = self._pool
        keys = pool.nics.read_all()
        self.has_answered = True
        for key in (*keys, *pool.placements.keep_only(keys)):
            pool.queue.add(str(key))
        interval = pool.settings.neutron_poll_interval
        self._next_full_read = Deadline.after(interval)


class _Work(threads.Task):
    purpose = "work on a NIC"

    def __init__(self, pool: Controller, neutron: _NeutronSource) -> None:
        self._pool = pool
        self._neutron = neutron

    def step(self) -> None:
        queue = self._pool.queue
        if not self._neutron.has_answered:
            self._pool.threads.stopped.wait(0.1)
        elif text := queue.take(_SECONDS_FOR_AN_EVENT):
            try:
                pause = self._pool.nics.work_on(NicKey(*text.split()))
            finally:
                queue.done(text)
            if pause is not None:
                # The queue puts urgent work first, even before it is due.
                queue.add(text, after=pause, urgent=not pause)

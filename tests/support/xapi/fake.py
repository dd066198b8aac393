# SPDX-License-Identifier: Apache-2.0
"""The fake XAPI: logins, the wire format, and a hook for faults."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import copy
import dataclasses
import inspect
import itertools
from typing import Any
import xmlrpc.client

import XenAPI

from os_vif_xenbridge.conf.settings import XapiAddress
from tests.support.xapi import events, methods, pool, wire
from tests.support.xapi.database import Refusal

PASSWORD = "fake-xapi-password"
_LOGIN = "session.login_with_password"

Interceptor = Callable[[str, Callable[[], Any]], Any]
Fault = Callable[["FakeXapi", Callable[[], Any]], Any]


@dataclasses.dataclass(frozen=True)
class Door:
    """Where a request comes in."""

    host: str
    is_unix: bool = False


class FakeXapi(pool.Pool):
    """A pool. A test plays the virt driver by calling its methods."""

    def __init__(self) -> None:
        super().__init__()
        self.users = {"root": (PASSWORD, "pool-admin")}
        """The password and role of each user."""
        self.calls: list[str] = []
        self.bytes_sent = 0
        self.intercept: Interceptor = lambda method, carry_out: carry_out()
        """Is given each request. It may wait, raise a `Refusal`, raise
        `ConnectionResetError` to hang up, or carry the request out twice."""
        self._events = events.Events(*self.tables)

    def session(self, user: str = "root") -> Any:
        """Return a `XenAPI.Session`, logged in, that uses no socket."""
        transport = _InProcess(self, Door(self.coordinator))
        session = XenAPI.Session("http://localhost/", transport)
        session.xenapi.login_with_password(user, PASSWORD, "1.0", "test")
        return session

    def dial(
        self, address: XapiAddress, settings: object
    ) -> xmlrpc.client.Transport:
        """Return a transport that uses no socket, for the back end to dial by.

        A unix socket's path is ``/`` and the name of its host.
        """
        if address.path:
            (host,) = self.hosts.having(name_label=address.path[1:])
        else:
            (host,) = self.hosts.having(address=address.host)
        return _InProcess(self, Door(host, bool(address.path)))

    @contextlib.contextmanager
    def failing_at(self, position: int, fault: Fault) -> Iterator[list[str]]:
        """Hand one of the coming requests to `fault`, counting from 0.

        Yields a list that gets the name of that method, if it comes.
        """
        struck: list[str] = []
        positions, before = itertools.count(), self.intercept

        def intercept(method: str, carry_out: Callable[[], Any]) -> Any:
            if next(positions) != position:
                return before(method, carry_out)
            struck.append(method)
            return fault(self, carry_out)

        self.intercept = intercept
        try:
            yield struck
        finally:
            self.intercept = before

    def answer(self, request: bytes, door: Door) -> bytes:
        arguments, method = xmlrpc.client.loads(request)
        name = str(method)

        def carry_out() -> Any:
            self.has_coordinator.wait()
            if name == "event.from" and arguments[0] in self.sessions:
                return self._events.wait(self.lock, *arguments[1:])
            with self.lock:
                self.run_tasks()
                return copy.deepcopy(self._carry_out(name, arguments, door))

        self.calls.append(name)
        try:
            value = self.intercept(name, carry_out)
            reply = {
                "Status": "Success",
                "Value": "" if value is None else value,
            }
        except Refusal as refusal:
            reply = {"Status": "Failure", "ErrorDescription": refusal.args}
        body = wire.response(reply)
        with self.lock:
            self.bytes_sent += len(body)
        return body

    def _carry_out(
        self, name: str, arguments: tuple[Any, ...], door: Door
    ) -> Any:
        if door.host != self.coordinator and not door.is_unix:
            address = self.hosts[self.coordinator]["address"]
            raise Refusal("HOST_IS_SLAVE", address)
        if name == _LOGIN:
            return self._log_in(door, *arguments)
        session, *rest = arguments
        if session not in self.sessions:
            raise Refusal("SESSION_INVALID", session)
        if name == "session.logout":
            del self.sessions[session]
            return None
        if name == "session.get_this_host":
            return self.sessions[rest[0]]["this_host"]
        method = methods.find(self, name)
        expected = len(inspect.signature(method.run).parameters)
        if expected != len(rest):
            counts = str(expected), str(len(rest))
            raise Refusal("MESSAGE_PARAMETER_COUNT_MISMATCH", name, *counts)
        rank = methods.ROLES.index
        if rank(self.sessions[session]["role"]) < rank(method.role):
            raise Refusal("RBAC_PERMISSION_DENIED", name.lower(), "No role")
        self.caller = session
        return method.run(*rest)

    def _log_in(
        self,
        door: Door,
        user: str,
        password: str,
        version: str = "1.1",
        originator: str = "",
    ) -> str:
        right_password, role = self.users.get(user, (None, ""))
        if door.is_unix:
            role = "pool-admin"
        elif password != right_password:
            raise Refusal(
                "SESSION_AUTHENTICATION_FAILED", user, "Authentication failure"
            )
        return self.sessions.add(
            user=user, role=role, originator=originator, this_host=door.host
        )


class _InProcess(xmlrpc.client.Transport):
    def __init__(self, xapi: FakeXapi, door: Door) -> None:
        super().__init__()
        self._xapi = xapi
        self._door = door

    def request(
        self, host: Any, handler: str, request_body: Any, verbose: bool = False
    ) -> Any:
        reply = self._xapi.answer(request_body, self._door)
        return xmlrpc.client.loads(reply)[0]

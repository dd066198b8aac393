# SPDX-License-Identifier: Apache-2.0
"""One login to a pool, shared by all threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import http.client
import ssl
import threading
from typing import Any
from xml.parsers import expat
import xmlrpc.client

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings, XapiAddress
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xapi.client import transport

try:
    import XenAPI
except ImportError:
    # Debian has no package of it. Only a host with XAPI imports this module.
    raise exceptions.UsageError(
        "XAPI needs the Python package XenAPI: install os-vif-xenbridge with "
        "pip, which brings it"
    ) from None

ORIGINATOR = "os-vif-xenbridge"

TransportFactory = Callable[[XapiAddress, Settings], xmlrpc.client.Transport]

_MAX_LOGINS_PER_CALL = 3
_LOGOUT_SECONDS = 2.0
_MUST_LOG_IN = 401
_NOT_XAPI = (
    http.client.HTTPException,
    xmlrpc.client.Error,
    expat.ExpatError,
    LookupError,
    TypeError,
    ValueError,
)
_ADVICE = {
    "SESSION_AUTHENTICATION_FAILED": (
        "check xenapi_username and xenapi_password"
    ),
    "RBAC_PERMISSION_DENIED": "give xenapi_username the role vm-admin",
    "HA_CONSTRAINT_VIOLATION_NETWORK_NOT_SHARED": (
        "clear the VM's ha-restart-priority, since XAPI's HA cannot plug ports"
    ),
}


class RefusedError(exceptions.UnavailableError):
    """XAPI answered with one of its error codes."""

    def __init__(self, method: str, code: str, *details: str) -> None:
        words = f"XAPI refused {method}: {code}"
        if details:
            words += f" {list(details)}"
        if code in _ADVICE:
            words += f"; {_ADVICE[code]}"
        super().__init__(words)
        self.code = code
        self.details = details


@contextlib.contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if error.code not in codes:
            raise


@dataclasses.dataclass(frozen=True)
class _Login:
    address: XapiAddress
    session: Any


class Client:
    def __init__(self, settings: Settings, dial: TransportFactory) -> None:
        self.address = settings.xapi_address
        self._settings = settings
        self._dial = dial
        self._login: _Login | None = None
        self._lock = threading.Lock()

    def call(self, deadline: Deadline, method: str, *arguments: object) -> Any:
        for _ in range(_MAX_LOGINS_PER_CALL):
            login = self._logged_in(deadline)
            with _explained(login.address, method), transport.until(deadline):
                try:
                    return getattr(login.session.xenapi, method)(*arguments)
                except Exception as error:
                    if not self._needs_new_login(login, error):
                        raise
            self._forget(login)
        raise exceptions.UnavailableError(
            f"XAPI at {self.address} dropped {_MAX_LOGINS_PER_CALL} new "
            f"sessions in a row during {method}"
        )

    def handle(self, deadline: Deadline) -> str:
        """Return the reference of the session."""
        return str(self._logged_in(deadline).session.handle)

    def close(self) -> None:
        if (login := self._login) is None:
            return
        seconds = min(self._settings.timeout, _LOGOUT_SECONDS)
        with (
            contextlib.suppress(exceptions.XenbridgeError),
            _explained(login.address, "session.logout"),
            transport.until(Deadline.after(seconds)),
        ):
            login.session.session.logout(login.session.handle)
        self._forget(login)

    def _needs_new_login(self, login: _Login, error: Exception) -> bool:
        match error:
            case xmlrpc.client.Fault():
                return error.faultCode == _MUST_LOG_IN
            case XenAPI.Failure():
                return bool(error.details[0] == "HOST_IS_SLAVE")
            case transport.UnreachableError() if login.address != self.address:
                # The pool may have chosen another coordinator. The time is
                # up if the old one is silent, but the next call will ask.
                self._forget(login)
                return not isinstance(error.__cause__, TimeoutError)
        return False

    def _forget(self, login: _Login) -> None:
        # Without the lock, which a slow login may hold. A race costs no
        # more than one further login.
        if self._login is login:
            self._login = None
        login.session.transport.close()

    def _logged_in(self, deadline: Deadline) -> _Login:
        if login := self._login:
            return login
        if not self._lock.acquire(timeout=deadline.remaining()):
            raise exceptions.TimedOutError(
                f"XAPI at {self.address} did not answer a login in time"
            )
        try:
            login = self._login = self._login or self._find_pool(deadline)
        finally:
            self._lock.release()
        return login

    def _find_pool(self, deadline: Deadline) -> _Login:
        try:
            return self._log_in(self.address, deadline)
        except RefusedError as error:
            if error.code != "HOST_IS_SLAVE" or self.address.path:
                raise
            host = error.details[0].strip("[]")
        coordinator = dataclasses.replace(self.address, host=host)
        return self._log_in(coordinator, deadline)

    def _log_in(self, address: XapiAddress, deadline: Deadline) -> _Login:
        settings = self._settings
        session = XenAPI.Session(
            f"http://{address.authority}/", self._dial(address, settings)
        )
        # XenAPI 24.19 asks for it within the login, and logs in again without
        # end if XAPI drops the session meanwhile. Xen-api's pull request 5533
        # removes that request.
        session._get_api_version = lambda: ""
        with _explained(address, "login"), transport.until(deadline):
            try:
                session.xenapi.login_with_password(
                    settings.xenapi_username,
                    settings.xenapi_password,
                    "1.0",
                    ORIGINATOR,
                )
            except XenAPI.Failure as failure:
                session.transport.close()
                # Any other text could quote the request, password and all.
                if failure.details[0] != "HOST_IS_SLAVE":
                    del failure.details[1:]
                raise
        # Otherwise each thread that gets SESSION_INVALID logs in by itself.
        session.last_login_method = session.last_login_params = None
        return _Login(address, session)


@contextlib.contextmanager
def _explained(address: XapiAddress, method: str) -> Iterator[None]:
    """Turn all that a request can raise into one of our errors."""
    try:
        yield
    except XenAPI.Failure as failure:
        raise RefusedError(method, *failure.details) from None
    except OSError as error:
        cause = error.__cause__ or error
        if isinstance(cause, TimeoutError) or "timed out" in str(cause):
            raise exceptions.TimedOutError(
                f"XAPI at {address} did not answer {method} in time"
            ) from None
        words = f"cannot reach XAPI at {address} for {method}: {cause}"
        if isinstance(cause, ssl.SSLCertVerificationError):
            words += "; check xenapi_ca_file"
        raise exceptions.UnavailableError(words) from None
    except _NOT_XAPI as error:
        raise exceptions.UnavailableError(
            f"{address} answered {method} with something that is not XAPI's "
            f"protocol ({type(error).__name__})"
        ) from None

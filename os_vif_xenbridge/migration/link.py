# SPDX-License-Identifier: Apache-2.0
"""Talk to the target over ssh. Names travel as JSON, and never in a shell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses
import json
import logging
import re
import select
import shlex
import subprocess
import tempfile
import time
from typing import IO, Any, Literal, cast

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.migration.files import XlFile
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.reconcile.wanted import PlugRequest
from os_vif_xenbridge.xen import domains

LOG = logging.getLogger(__name__)

GONE = "gone"
"""Sent when the toolstack has succeeded, and the source has no domain."""

_FORMAT = 2
_VERBS = ("check", "receive", "settle", "release", "give-up")
_NO_ROUTE = re.compile(
    r"connect to host .*(timed out|No route to host|is unreachable)"
)
_PROGRESS_EVERY_SECONDS = 10
_LINES_OF_A_FAILURE = 4


class UnreachableError(exceptions.UnavailableError):
    """No packet comes from the host. It may be off."""


@dataclasses.dataclass(frozen=True)
class Request:
    verb: Literal["check", "receive", "settle", "release", "give-up"]
    uuid: str
    name: str
    is_libvirts: bool = False
    nics: Sequence[PlugRequest] = ()
    memory: int = 0
    """In MiB."""
    file: XlFile | None = None

    def __bytes__(self) -> bytes:
        fields = {"format": _FORMAT, **dataclasses.asdict(self)}
        return json.dumps(fields).encode() + b"\n"

    @classmethod
    def parse(cls, line: bytes) -> Request:
        try:
            fields = dict(json.loads(line))
            if fields.pop("format") not in range(1, _FORMAT + 1):
                raise ValueError("the source has a later release")
            fields["nics"] = [PlugRequest(**nic) for nic in fields["nics"]]
            if file := fields.get("file"):
                fields["file"] = XlFile(**file)
            request = cls(**fields)
            # These become the names of files.
            ids = [request.uuid, *(nic.port_id for nic in request.nics)]
            if not all(map(naming.UUID.fullmatch, ids)):
                raise ValueError("an id is not a UUID")
            if request.verb not in _VERBS:
                raise ValueError(f"no verb is called {request.verb!r}")
        except (KeyError, TypeError, ValueError) as error:
            raise exceptions.UsageError(
                f"the request is not valid: {error}"
            ) from None
        return request


class Link:
    """One request to the target, and its replies."""

    def __init__(
        self, target: str, ssh: subprocess.Popen[bytes], errors: IO[bytes]
    ) -> None:
        self._target = target
        self._ssh = ssh
        self._errors = errors
        self._requests = cast(IO[bytes], ssh.stdin)
        self._replies = cast(IO[bytes], ssh.stdout)

    def send(self, request: Request) -> None:
        # If ssh has failed, the reply says why.
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(bytes(request))

    def reply(self, seconds: float) -> dict[str, Any]:
        if not select.select([self._replies], [], [], seconds)[0]:
            raise exceptions.TimedOutError(
                f"{self._target} has not answered in {seconds:g} s"
            )
        line = self._replies.readline()
        try:
            fields = dict(json.loads(line))
        except (TypeError, ValueError):
            cause = _tail(self._errors) or "the connection has ended"
            kind = exceptions.UnavailableError
            raise (UnreachableError if _NO_ROUTE.search(cause) else kind)(
                f"{self._target}: "
                + (f"its reply is not valid: {line!r}" if line else cause)
            ) from None
        if "error" in fields:
            raise exceptions.ConflictError(
                f"{self._target}: {fields['error']}"
            )
        return fields

    def run_toolstack(self, commands: Sequence[list[str]], lock: int) -> str:
        """Run the migration to its end. Return why it failed, if it did.

        A toolstack that is killed can leave the guest suspended for good. So
        it outlives this process, and keeps the link and the lock meanwhile.
        """
        move, *rest = (f"{shlex.join(each)} >&2" for each in commands)
        with tempfile.TemporaryFile() as output:
            toolstack = subprocess.Popen(
                ["sh", "-c", " && ".join([move, f"echo {GONE}", *rest])],
                stdin=subprocess.DEVNULL,
                stdout=self._requests,
                stderr=output,
                pass_fds=[lock],
                start_new_session=True,
            )
            self._requests.close()
            if status := _wait(toolstack, commands[0][0]):
                return _tail(output) or f"it ended with status {status}"
        return ""


@contextlib.contextmanager
def opened(target: str, request: Request) -> Iterator[Link]:
    domains.require_host_name(target)
    with tempfile.TemporaryFile() as errors:
        try:
            ssh = subprocess.Popen(
                [*domains.SSH, target, "xenbridge", "migrate-receive"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise exceptions.UnavailableError(
                f"cannot run ssh: {error.strerror}"
            ) from None
        link = Link(target, ssh, errors)
        try:
            link.send(request)
            yield link
        finally:
            # Ssh ends by itself, when the target has finished or undone.
            for pipe in filter(None, (ssh.stdin, ssh.stdout)):
                pipe.close()


def ask(target: str, request: Request, seconds: float) -> dict[str, Any]:
    with opened(target, request) as link:
        return link.reply(seconds)


def _wait(process: subprocess.Popen[bytes], name: str) -> int:
    started = time.monotonic()
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_PROGRESS_EVERY_SECONDS)
        seconds = time.monotonic() - started
        LOG.info("%s is still at work after %.0f s", name, seconds)


def _tail(output: IO[bytes]) -> str:
    output.seek(0)
    lines = output.read().decode(errors="replace").strip().splitlines()
    return "; ".join(
        filter(None, map(str.strip, lines[-_LINES_OF_A_FAILURE:]))
    )

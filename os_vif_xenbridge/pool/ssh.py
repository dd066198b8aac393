# SPDX-License-Identifier: Apache-2.0
"""Run scripts in a member's dom0, and bring its sockets to this machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses
import os
import pathlib
import select
import shlex
import subprocess
import tempfile
from typing import IO, cast

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.pool import config

_SECONDS = 30
_OPTIONS = {
    "User": "root",
    "IdentityFile": config.KEY,
    "IdentitiesOnly": "yes",
    "UserKnownHostsFile": config.KNOWN_HOSTS,
    "HashKnownHosts": "no",
    "StrictHostKeyChecking": "yes",
    "BatchMode": "yes",
    "ConnectTimeout": 5,
    "ServerAliveInterval": 3,
    "ExitOnForwardFailure": "yes",
}
_OVS = "/run/openvswitch"
_VSWITCHD = "/run/xenbridge-vswitchd.ctl"
_SOCKETS = {
    "db.sock": f"{_OVS}/db.sock",
    "br-int.mgmt": f"{_OVS}/br-int.mgmt",
    "br-xbl.mgmt": f"{_OVS}/br-xbl.mgmt",
    "ovs-vswitchd.ctl": _VSWITCHD,
    "xapi": "/var/lib/xcp/xapi",
}
# The name of its socket holds its process id.
_FIND_VSWITCHD = (
    f'ln -sfn "$(ls -t {_OVS}/ovs-vswitchd*.ctl | head -n 1)" {_VSWITCHD}'
)
_READY = b"xenbridge-ready"


class DeniedError(exceptions.UnavailableError):
    """The member has not accepted our key, or the password."""


@dataclasses.dataclass(frozen=True)
class Link:
    """An SSH connection. `directory` has the member's sockets."""

    address: str
    directory: pathlib.Path
    _ssh: subprocess.Popen[bytes]
    printed: str = ""
    """By its script."""

    @property
    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def require_up(self) -> None:
        if self._ssh.poll() is not None:
            raise _failure(self.address, self.log)

    def switch(self, settings: Settings, member: config.Member) -> Settings:
        """Return the settings for a `host.Host` that is the member."""
        return dataclasses.replace(
            settings,
            ovsdb_connection=f"unix:{self.directory}/db.sock",
            xenapi_url="",
            link_type="patch",
            host_name=member.host,
            is_member=True,
        )

    def xapi(self, settings: Settings) -> Settings:
        url = f"unix:{self.directory}/xapi"
        return dataclasses.replace(settings, xenapi_url=url)


@contextlib.contextmanager
def link(
    address: str, script: str = "", reverse: Sequence[str] = ()
) -> Iterator[Link]:
    """Connect, and run a script. It ends with this process, if not before.

    :param reverse: what to forward from dom0, as for ``ssh -R``.
    """
    with contextlib.ExitStack() as stack:
        # Never the same twice, so that no late call reaches a newer link.
        directory = pathlib.Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="xb-"))
        )
        forwards = [f"-L{directory}/{k}:{v}" for k, v in _SOCKETS.items()]
        forwards += (f"-R{each}" for each in reverse)
        ssh = subprocess.Popen(
            _command(address, *forwards),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context((directory / "log").open("w")),
        )
        stack.enter_context(ssh)
        stack.callback(ssh.kill)
        made = Link(address, directory, ssh)
        # The shell then waits for more, until the connection ends.
        text = f"set -e\n{script}\n{_FIND_VSWITCHD}\necho {_READY.decode()}\n"
        with contextlib.suppress(BrokenPipeError):
            cast(IO[bytes], ssh.stdin).write(text.encode())
        yield dataclasses.replace(made, printed=_await_ready(made, ssh))


def _await_ready(made: Link, ssh: subprocess.Popen[bytes]) -> str:
    deadline, printed = Deadline.after(_SECONDS), b""
    output = cast(IO[bytes], ssh.stdout)
    while _READY not in printed:
        if not select.select([output], [], [], deadline.remaining())[0]:
            raise _no_answer(made.address)
        if not (more := output.read(4096)):
            ssh.kill()
            ssh.wait()
            made.require_up()
        printed = printed[-4096:] + more
    return printed.partition(_READY)[0].decode(errors="replace")


def run(address: str, script: str, password: str | None = None) -> str:
    """Return what a script prints. This accepts a new member's host key."""
    options = ["-oStrictHostKeyChecking=accept-new", "-oLogLevel=ERROR"]
    environment = {}
    with tempfile.TemporaryDirectory(dir=config.DIRECTORY) as scratch:
        if password is not None:
            askpass = pathlib.Path(scratch, "askpass")
            askpass.write_text("#!/bin/sh\nprintenv XENBRIDGE_PASSWORD\n")
            askpass.chmod(0o700)
            options += "-oBatchMode=no", "-oNumberOfPasswordPrompts=1"
            environment = {
                "SSH_ASKPASS": str(askpass),
                "SSH_ASKPASS_REQUIRE": "force",
                "XENBRIDGE_PASSWORD": password,
            }
        try:
            done = subprocess.run(
                _command(address, *options),
                input=f"set -e\n{script}\n",
                capture_output=True,
                text=True,
                errors="replace",
                env=os.environ | environment,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise _no_answer(address) from None
    if done.returncode:
        raise _failure(address, done.stderr)
    return done.stdout


def public_key() -> str:
    """Return this machine's key for the pool. The first call makes it."""
    if not config.KEY.exists():
        config.DIRECTORY.mkdir(parents=True, exist_ok=True)
        _keygen("-q", "-t", "ed25519", "-N", "", "-f", str(config.KEY))
    kind, key, *_ = _keygen("-y", "-f", str(config.KEY)).split()
    return f"{kind} {key}"


def fingerprint(address: str) -> str:
    found = _keygen("-l", "-F", address, "-f", str(config.KNOWN_HOSTS))
    return next(word for word in found.split() if word.startswith("SHA256:"))


def _keygen(*arguments: str) -> str:
    return subprocess.check_output(["ssh-keygen", *arguments], text=True)


def _command(address: str, *options: str) -> list[str]:
    # For each option, ssh takes the first value.
    usual = (f"-o{name}={value}" for name, value in _OPTIONS.items())
    return ["ssh", "-F", "/dev/null", *options, *usual, "--", address, "sh"]


def _no_answer(address: str) -> exceptions.TimedOutError:
    return exceptions.TimedOutError(
        f"member {address} has not answered over SSH in {_SECONDS} s"
    )


def _failure(address: str, errors: str) -> exceptions.UnavailableError:
    cause = " ".join(errors.splitlines()[-2:]) or "the connection has ended"
    if "Host key verification failed" in cause:
        forget = shlex.join(["-R", address, "-f", str(config.KNOWN_HOSTS)])
        cause = (
            "its host key has changed: if it was installed again, run "
            f"'ssh-keygen {forget}', and 'xenbridge pool setup'"
        )
    is_denied = "Permission denied (" in cause
    kind = DeniedError if is_denied else exceptions.UnavailableError
    return kind(f"member {address}: {cause}")

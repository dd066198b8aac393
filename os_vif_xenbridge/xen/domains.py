# SPDX-License-Identifier: Apache-2.0
"""The domains that run on this host, and how xl or libvirt moves one."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pathlib
import re
import shlex
import subprocess

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.xen import names as xen_names
from os_vif_xenbridge.xen import xenstore

SSH = (
    *("ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=10"),
    *("-oServerAliveInterval=5", "-oServerAliveCountMax=3", "--"),
)
"""It never asks for a password, and notices a lost host within 20 s."""

_VIRSH = ("virsh", "--connect", "xen:///system")
_RUNNING_UNDER_LIBVIRT = pathlib.Path("/run/libvirt/libxl")
_XENSTORES_DOMID = "/tool/xenstored/domid"
_MAX_SECONDS = 30
# xl pastes the host into a shell command, and virsh into a URI.
_HOST = re.compile(r"(\w[\w.-]*@)?(\w[\w.-]*|[0-9a-f]*:[0-9a-f:.]+)", re.ASCII)
_ROW = re.compile(
    r"(?P<name>.*?) +(?P<domid>\d+) +\d+ +\d+ +(?P<state>[\w?-]{6}) +[\d.]+"
    rf" +(?P<uuid>{naming.UUID.pattern})\b.*"
)


@dataclasses.dataclass(frozen=True)
class Domain:
    domid: int
    name: str
    uuid: str
    state: str
    """The six letters of ``xl list``."""

    @property
    def guest(self) -> str:
        return xen_names.without_migration_suffix(self.name)

    @property
    def is_paused(self) -> bool:
        return self.state[2] == "p"

    @property
    def is_dead(self) -> bool:
        """Return True for a destroyed domain whose memory is still in use."""
        return self.state[5] == "d" and self.name == "(null)"

    @property
    def is_running(self) -> bool:
        """Return False also for either end of an unfinished migration."""
        return self.state[2:] == "----" and self.name == self.guest

    @property
    def is_libvirts(self) -> bool:
        with contextlib.suppress(OSError):
            status = _RUNNING_UNDER_LIBVIRT / f"{self.name}.xml"
            return self.uuid in status.read_text(errors="replace")
        return False


def guests() -> list[Domain]:
    """Leave out dom0, service domains, and what is left of ended guests."""
    lines = _run("xl", "list", "-v").splitlines()[1:]
    store = xenstore.read(_XENSTORES_DOMID, Deadline.after(_MAX_SECONDS))
    return [
        domain
        for domain in map(_domain, lines)
        if str(domain.domid) not in ("0", store)
        and not (domain.is_dead or _is_stub(domain))
    ]


def require_own_uuid(domain: Domain) -> None:
    """Xl lets two guests have one ``uuid=``, and we know a guest by that."""
    for other in guests():
        if other.uuid == domain.uuid and other.guest != domain.guest:
            raise exceptions.ConflictError(
                f"guests {domain.guest!r} and {other.guest!r} have the same "
                f"UUID, {domain.uuid}: give one another uuid=, and restart it"
            )


def find(uuid: str) -> Domain | None:
    """Return a guest's domain. Of two, prefer the one that runs."""
    found = (domain for domain in guests() if domain.uuid == uuid)
    return max(found, key=lambda domain: domain.is_running, default=None)


def has_libvirt() -> bool:
    return _RUNNING_UNDER_LIBVIRT.is_dir()


def require_libvirt() -> None:
    _run(*_VIRSH, "uri")


def came_by_migration(domain: Domain) -> bool:
    """Return True if libvirt says that the guest has migrated to here."""
    return domain.is_libvirts and "(migrated)" in _run(
        *_VIRSH, "domstate", "--reason", domain.uuid
    )


def resume(domain: Domain) -> None:
    _run(*_VIRSH, "resume", domain.uuid)


def require_host_name(host: str) -> None:
    if not _HOST.fullmatch(host):
        raise exceptions.UsageError(
            f"{host!r} is not a host's name or address, with or without USER@"
        )


def migration_command(domain: Domain, host: str) -> list[str]:
    """Return the toolstack's command. It never holds the guest's name.

    Libvirt leaves the guest paused on the target. Otherwise one lost reply
    would make it run on both hosts.
    """
    require_host_name(host)
    if not domain.is_libvirts:
        return [
            "xl",
            "migrate",
            "-s",
            shlex.join(SSH),
            f"{domain.domid}",
            host,
        ]
    options = ["--live", "--suspend"]
    if domain.uuid in _run(*_VIRSH, "list", "--persistent", "--uuid"):
        options += ["--persistent", "--undefinesource"]
    user, at, name = host.rpartition("@")
    address = f"[{name}]" if ":" in name else name
    uri = f"xen+ssh://{user}{at}{address}/system?no_tty=1"
    return [*_VIRSH, "migrate", *options, domain.uuid, uri]


def _domain(line: str) -> Domain:
    if not (row := _ROW.fullmatch(line)):
        raise exceptions.UnavailableError(
            f"'xl list -v' has printed a line that is no domain: {line!r}"
        )
    return Domain(int(row["domid"]), row["name"], row["uuid"], row["state"])


def _is_stub(domain: Domain) -> bool:
    key = f"/local/domain/{domain.domid}/target"
    return xen_names.may_be_stub_domain(domain.name) and bool(
        xenstore.read(key, Deadline.after(_MAX_SECONDS))
    )


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_MAX_SECONDS,
            env={**os.environ, "LC_ALL": "C"},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise exceptions.UnavailableError(
            f"cannot run {command[0]}: {error}"
        ) from None
    if done.returncode:
        cause = " ".join(done.stderr.split())
        raise exceptions.UnavailableError(f"{shlex.join(command)}: {cause}")
    return done.stdout

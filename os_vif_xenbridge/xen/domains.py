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
from os_vif_xenbridge.xen import autostart, xenstore
from os_vif_xenbridge.xen import names as xen_names

SSH = (
    *("ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=10"),
    *("-oServerAliveInterval=5", "-oServerAliveCountMax=3", "--"),
)
"""It never asks for a password, and notices a lost host within 20 s."""

VIRSH = ("virsh", "--connect", "xen:///system")
RUNNING_UNDER_LIBVIRT = pathlib.Path("/run/libvirt/libxl")
NOVAS_NAMESPACE = "openstack.org/xmlns/libvirt/nova"
_XENSTORES_DOMID = "/tool/xenstored/domid"
_XL_OPTIONS = pathlib.Path("/etc/xen/xl.conf")
_MAX_SECONDS = 30
# xl pastes the host into a shell command, and virsh into a URI.
_HOST = re.compile(r"(\w[\w.-]*@)?(\w[\w.-]*|[0-9a-f]*:[0-9a-f:.]+)", re.ASCII)
_ROW = re.compile(
    r"(?P<name>.*?) +(?P<domid>\d+) +(?P<memory>\d+) +\d+"
    r" +(?P<state>[\w?-]{6}) +[\d.]+"
    rf" +(?P<uuid>{naming.UUID.pattern})\b.*"
)


@dataclasses.dataclass(frozen=True)
class Domain:
    domid: int
    name: str
    uuid: str
    state: str
    """The six letters of ``xl list``."""
    memory: int = 0
    """In MiB."""

    @property
    def guest(self) -> str:
        return xen_names.without_migration_suffix(self.name)

    @property
    def is_paused(self) -> bool:
        """Return False for either end of xl's unfinished migration."""
        return self.state[2:] == "p---" and self.name == self.guest

    @property
    def is_suspended(self) -> bool:
        """Return True if it has stopped to be saved or migrated."""
        return self.state[3:5] == "ss"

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
            status = RUNNING_UNDER_LIBVIRT / f"{self.name}.xml"
            return self.uuid in status.read_text(errors="replace")
        return False


def guests() -> list[Domain]:
    """Leave out dom0, service domains, and what is left of ended guests."""
    lines = run("xl", "list", "-v").splitlines()[1:]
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
    return RUNNING_UNDER_LIBVIRT.is_dir()


def require_libvirt() -> None:
    run(*VIRSH, "uri")


def room() -> int | None:
    """Return the MiB that a new guest can have, or None if xl does not say."""
    with contextlib.suppress(exceptions.UnavailableError):
        info = run("xl", "info")
        if free := re.search(r"(?m)^free_memory *: *(\d+)", info):
            return int(free[1]) + _spare_in_dom0("dom0_mem=" in info)
    return None


def _spare_in_dom0(has_fixed_size: bool) -> int:
    """Unless dom0's size is fixed, the toolstack takes memory from it."""
    options = autostart.settings_in(_XL_OPTIONS)
    if chosen := re.search(r"autoballoon\s*=\W*(on|1|off|0)", options):
        has_fixed_size = chosen[1] in ("off", "0")
    meminfo = pathlib.Path("/proc/meminfo").read_text()
    available = re.search(r"MemAvailable: *(\d+)", meminfo)
    return int(available[1]) // 1024 if available and not has_fixed_size else 0


def resume(domain: Domain) -> None:
    run(*VIRSH, "resume", domain.uuid)


def require_host_name(host: str) -> None:
    if not _HOST.fullmatch(host):
        raise exceptions.UsageError(
            f"{host!r} is not a host's name or address, with or without USER@"
        )


def migration_commands(domain: Domain, host: str) -> list[list[str]]:
    """Return the toolstack's command, and any that must follow it.

    None holds the guest's name. Libvirt leaves the guest paused on the target.
    Otherwise one lost reply would make it run on both hosts.
    """
    require_host_name(host)
    if not domain.is_libvirts:
        ssh = shlex.join(SSH)
        return [["xl", "migrate", "-s", ssh, f"{domain.domid}", host]]
    options = ["--live", "--suspend"]
    if domain.uuid in run(*VIRSH, "list", "--persistent", "--uuid"):
        options += ["--persistent", "--undefinesource"]
    user, at, name = host.rpartition("@")
    address = f"[{name}]" if ":" in name else name
    uri = f"xen+ssh://{user}{at}{address}/system?no_tty=1"
    commands = [[*VIRSH, "migrate", *options, domain.uuid, uri]]
    if autostart.is_set_in_libvirt(domain.name):
        commands.append(["virsh", "--connect", uri, "autostart", domain.uuid])
    return commands


def _domain(line: str) -> Domain:
    if not (row := _ROW.fullmatch(line)):
        raise exceptions.UnavailableError(
            f"'xl list -v' has printed a line that is no domain: {line!r}"
        )
    name, uuid, state = row.group("name", "uuid", "state")
    return Domain(int(row["domid"]), name, uuid, state, int(row["memory"]))


def _is_stub(domain: Domain) -> bool:
    key = f"/local/domain/{domain.domid}/target"
    return xen_names.may_be_stub_domain(domain.name) and bool(
        xenstore.read(key, Deadline.after(_MAX_SECONDS))
    )


def run(*command: str) -> str:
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

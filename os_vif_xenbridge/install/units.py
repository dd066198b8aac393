# SPDX-License-Identifier: Apache-2.0
"""The daemon's systemd unit, and the timer of release 1.1 that it replaces."""

from __future__ import annotations

from collections.abc import Sequence
import os
import pathlib
import re
import shlex
import subprocess
import sys

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.install import scripts
from os_vif_xenbridge.install.scripts import (
    SIGNATURE,
    UNITS,
    File,
    FileOutcome,
)
from os_vif_xenbridge.model.outcomes import FAILED

SERVICE = "xenbridge.service"
SERVICE_FILE = f"{UNITS}/{SERVICE}"

_COMMAND_FILE = f"{SERVICE_FILE}.d/command.conf"
_AT_BOOT_FILE = f"{UNITS}/multi-user.target.d/xenbridge.conf"
_PLAIN_ARGUMENTS = ["-I", "-m", "os_vif_xenbridge.cli", "daemon"]
_OLD_TIMER = "xenbridge-check.timer"
_OLD_SERVICE_FILE = f"{UNITS}/xenbridge-check.service"
_OLD_FILES = (
    _OLD_SERVICE_FILE,
    f"{UNITS}/{_OLD_TIMER}",
    f"{UNITS}/timers.target.d/xenbridge.conf",
)

_SERVICE = f"""\
{SIGNATURE}
[Unit]
Description=Keep the Xen guests' NICs in line with neutron
After={scripts.OVS_UNITS}
Before={" ".join(f"{name}.service" for name in scripts.STARTERS)}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={{command}}
ExecReload=kill -HUP $MAINPID
Restart=on-failure
RestartSec=5
# A bad option.
RestartPreventExitStatus=2
WatchdogSec=10min
SyslogIdentifier=xenbridge
# It changes devices, sends a RARP, and uses files that other users own.
CapabilityBoundingSet=CAP_NET_ADMIN CAP_NET_RAW CAP_DAC_OVERRIDE
# To see the files of neutron's running agent, and for a helper_command's sudo.
CapabilityBoundingSet=CAP_SYS_PTRACE CAP_SETUID CAP_SETGID
NoNewPrivileges=yes
# Nova's instances_path and the metrics' directory may be anywhere else.
ProtectSystem=full
ReadOnlyPaths=-/root -/var/lib/dpkg -/var/spool
InaccessiblePaths=-/etc/ssl/private -/run/dbus -/run/systemd/private
PrivateIPC=yes
PrivateMounts=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
# Xen's devices and tun, but no disk.
DevicePolicy=closed
DeviceAllow=char-misc rw
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallFilter=~@resources
SystemCallErrorNumber=EPERM
"""
FOR_A_POOL = File(
    f"{SERVICE_FILE}.d/pool.conf",
    f"""\
{SIGNATURE}
[Service]
# The privsep helpers of neutron's agents do not start without these.
CapabilityBoundingSet=CAP_DAC_READ_SEARCH CAP_SYS_ADMIN
""",
)
_COMMAND = f"""\
{SIGNATURE}
[Service]
ExecStart=
ExecStart={{command}}
"""
# In place of "systemctl enable", so that it works below --root too.
_AT_BOOT = f"""\
{SIGNATURE}
[Unit]
Wants={SERVICE}
"""


def command(
    root: pathlib.Path, config_files: Sequence[str], textfile: str | None
) -> list[str]:
    """Return the daemon's command. What is not given stays as installed."""
    installed = _installed_command(root)
    words = [sys.executable, *_PLAIN_ARGUMENTS[:-1]]
    words += [f"--config-file={os.path.abspath(f)}" for f in config_files] or [
        word for word in installed if word.startswith("--config-file=")
    ]
    words.append("daemon")
    if textfile is None and "--textfile" in installed[:-1]:
        textfile = installed[installed.index("--textfile") + 1]
    return words + (["--textfile", textfile] if textfile else [])


def files(daemon: Sequence[str], root: pathlib.Path) -> list[File]:
    line = " ".join(map(_quoted, daemon))
    if scripts.has_package(root):
        own = File(_COMMAND_FILE, _COMMAND.format(command=line))
        return [own] * (daemon[1:] != _PLAIN_ARGUMENTS)
    return [
        File(SERVICE_FILE, _SERVICE.format(command=line)),
        File(_AT_BOOT_FILE, _AT_BOOT),
    ]


def packages_unit() -> File:
    line = " ".join([scripts.PACKAGES_PYTHON, *_PLAIN_ARGUMENTS])
    text = _SERVICE.format(command=line)
    text += "\n[Install]\nWantedBy=multi-user.target\n"
    return scripts.for_package(File(SERVICE_FILE, text))


def old_files(root: pathlib.Path) -> list[File]:
    """Return those of an earlier release, and those that hide the package."""
    paths = [*_OLD_FILES]
    if scripts.has_package(root):
        paths += SERVICE_FILE, _AT_BOOT_FILE
        paths += (file.path for file in scripts.drop_ins())
    return [File(path, "") for path in paths if (root / path).is_file()]


def is_installed() -> bool:
    root = pathlib.Path("/")
    return (root / SERVICE_FILE).exists() or scripts.has_package(root)


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def stop(with_daemon: bool) -> None:
    """Stop the units whose files are about to be removed."""
    for unit in (_OLD_TIMER, *[SERVICE] * with_daemon):
        if scripts.is_ours(pathlib.Path("/", UNITS, unit)):
            systemctl("stop", unit)


def start(daemon: Sequence[str]) -> FileOutcome:
    """Start the daemon again, because the package may be a new one."""
    if not has_systemd():
        return FileOutcome(
            SERVICE,
            "not-started",
            "systemd is not running: have your init system run "
            + shlex.join(daemon),
        )
    try:
        # This returns when the daemon has reported that it is ready.
        systemctl("restart", SERVICE)
    except exceptions.UnavailableError as error:
        return FileOutcome(SERVICE, FAILED, str(error))
    return FileOutcome(SERVICE, "running")


def restart_libvirt() -> None:
    """It looks for hooks as it starts. A reload would also start guests."""
    # Unlike a name, a pattern is no error where there is no such unit.
    systemctl("try-restart", "libvirt[d].service", "virtxen[d].service")


def systemctl(*arguments: str) -> None:
    if not has_systemd():
        return
    words = ["systemctl", *arguments]
    try:
        done = subprocess.run(
            words, capture_output=True, text=True, timeout=300
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise exceptions.UnavailableError(str(error)) from error
    if done.returncode:
        cause = " ".join(done.stderr.split())
        raise exceptions.UnavailableError(f"{' '.join(words)}: {cause}")


def _installed_command(root: pathlib.Path) -> list[str]:
    for path in (
        root / f for f in (SERVICE_FILE, _COMMAND_FILE, _OLD_SERVICE_FILE)
    ):
        if scripts.is_ours(path) and (
            line := re.search(r"(?m)^ExecStart=(.+)", path.read_text())
        ):
            return shlex.split(re.sub(r"([%$])\1", r"\1", line[1]))
    return []


def _quoted(word: str) -> str:
    """Quote a word as systemd.service(5) says, which differs from a shell."""
    if not word.isprintable():
        raise exceptions.UsageError(f"{word!r} holds an unprintable character")
    if re.fullmatch(r"[\w/.=-]+", word):
        return word
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word)
    return '"' + re.sub(r"[%$]", r"\g<0>\g<0>", escaped) + '"'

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
    words = [sys.executable, "-I", "-m", "os_vif_xenbridge.cli"]
    words += [f"--config-file={os.path.abspath(f)}" for f in config_files] or [
        word for word in installed if word.startswith("--config-file=")
    ]
    words.append("daemon")
    if textfile is None and "--textfile" in installed[:-1]:
        textfile = installed[installed.index("--textfile") + 1]
    return words + (["--textfile", textfile] if textfile else [])


def files(daemon: Sequence[str]) -> list[File]:
    line = " ".join(map(_quoted, daemon))
    return [
        File(SERVICE_FILE, _SERVICE.format(command=line)),
        File(f"{UNITS}/multi-user.target.d/xenbridge.conf", _AT_BOOT),
    ]


def old_files(root: pathlib.Path) -> list[File]:
    return [File(path, "") for path in _OLD_FILES if (root / path).is_file()]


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
    for path in (root / SERVICE_FILE, root / _OLD_SERVICE_FILE):
        if scripts.is_ours(path) and (
            line := re.search(r"(?m)^ExecStart=(.*)", path.read_text())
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

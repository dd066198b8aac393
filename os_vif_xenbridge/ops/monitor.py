# SPDX-License-Identifier: Apache-2.0
"""The systemd timer that ``xenbridge install --monitor`` sets up."""

from __future__ import annotations

from collections.abc import Sequence
import os
import re
import sys

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.ops.install import SIGNATURE, UNITS, File

TIMER = "xenbridge-check.timer"
DEBIANS_DIRECTORY = "/var/lib/prometheus/node-exporter"

_TIMER = f"""\
{SIGNATURE}
[Unit]
Description=Check the guests' NICs every minute

[Timer]
OnActiveSec=1min
OnUnitActiveSec=1min
AccuracySec=5s
"""
_SERVICE = f"""\
{SIGNATURE}
[Unit]
Description=Check the guests' NICs for node_exporter

[Service]
Type=oneshot
ExecStartPre={{mkdir}}
ExecStart={{check}}
# Findings are the metrics' business.
SuccessExitStatus=1
TimeoutStartSec=5min
"""
# In place of "systemctl enable", so that it works below --root too.
_AT_BOOT = f"""\
{SIGNATURE}
[Unit]
Wants={TIMER}
"""


def files(directory: str, config_files: Sequence[str]) -> list[File]:
    directory = os.path.abspath(directory)
    check = [sys.executable, "-I", "-m", "os_vif_xenbridge.cli"]
    check += (f"--config-file={os.path.abspath(f)}" for f in config_files)
    check += "check", "-f", "prometheus"
    check += "--textfile", f"{directory}/xenbridge.prom"
    service = _SERVICE.format(
        mkdir=_command(["mkdir", "-p", directory]), check=_command(check)
    )
    return [
        File(f"{UNITS}/xenbridge-check.service", service),
        File(f"{UNITS}/{TIMER}", _TIMER),
        File(f"{UNITS}/timers.target.d/xenbridge.conf", _AT_BOOT),
    ]


def _command(words: Sequence[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """Quote as systemd.service(5) has it, which is not as a shell does."""
    if not word.isprintable():
        raise exceptions.UsageError(f"{word!r} holds an unprintable character")
    if re.fullmatch(r"[\w/.=-]+", word):
        return word
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word)
    return '"' + re.sub(r"[%$]", r"\g<0>\g<0>", escaped) + '"'

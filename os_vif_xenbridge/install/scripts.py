# SPDX-License-Identifier: Apache-2.0
"""The files that ``xenbridge install`` puts on a host, and takes away."""

from __future__ import annotations

import contextlib
from importlib import resources
import os
import pathlib
import shlex
import sys
import tempfile
from typing import NamedTuple

from os_vif_xenbridge.model.outcomes import FAILED, SKIPPED
from os_vif_xenbridge.xen import guest_config

SIGNATURE = "# Written by 'xenbridge install', which overwrites it."
SCRIPT = f"etc/xen/scripts/{guest_config.SCRIPT}"
HOOK = "etc/xen/scripts/vif-post.d/xenbridge.hook"
LIBVIRT_HOOK = "etc/libvirt/hooks/libxl.d/xenbridge"
_TEMPLATES = resources.files("os_vif_xenbridge.hotplug")

UNITS = "etc/systemd/system"
STARTERS = ("xendomains", "libvirtd", "virtxend", "libvirt-guests")
# Debian's name, and Red Hat's and SUSE's.
OVS_UNITS = "openvswitch-switch.service openvswitch.service"
# No Wants: a Linux bridge host may have switched Open vSwitch off.
_AFTER_OVS = f"""\
{SIGNATURE}
[Unit]
After={OVS_UNITS}
"""


class File(NamedTuple):
    path: str
    """From the root."""
    text: str
    mode: int = 0o644


class FileOutcome(NamedTuple):
    path: str
    result: str
    detail: str = ""


def script() -> File:
    return _program(SCRIPT, guest_config.SCRIPT)


def hook() -> File:
    return _program(HOOK, "xenbridge.hook")


def _program(path: str, template: str) -> File:
    text = (_TEMPLATES / template).read_text()
    python = shlex.quote(sys.executable)
    return File(path, text.replace("@PYTHON@", python), 0o755)


def files() -> list[File]:
    return [
        script(),
        hook(),
        _program(LIBVIRT_HOOK, "libvirt.hook"),
        *(
            File(f"{UNITS}/{unit}.service.d/xenbridge.conf", _AFTER_OVS)
            for unit in STARTERS
        ),
    ]


def apply(
    wanted: list[File], root: pathlib.Path, remove: bool, dry_run: bool
) -> list[FileOutcome]:
    def attempt(file: File) -> FileOutcome:
        path = root / file.path
        try:
            if os.path.lexists(path) and not is_ours(path):
                why = "'xenbridge install' did not write it: move it away"
                return FileOutcome(str(path), SKIPPED, why)
            step = _remove if remove else _write
            return FileOutcome(str(path), step(path, file, dry_run))
        except OSError as error:
            return FileOutcome(str(path), FAILED, str(error))

    return [attempt(file) for file in wanted]


def is_ours(path: pathlib.Path) -> bool:
    return (
        path.is_file()
        and not path.is_symlink()
        and SIGNATURE.encode() in path.read_bytes().splitlines()[:5]
    )


def is_current(path: pathlib.Path, file: File) -> bool:
    return (
        path.exists()
        and path.read_bytes() == file.text.encode()
        and path.stat().st_mode & 0o777 == file.mode
    )


def _write(path: pathlib.Path, file: File, dry_run: bool) -> str:
    if is_current(path, file):
        return "unchanged"
    if dry_run:
        return "would-install"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Xen may be running the old one just now.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        new = pathlib.Path(scratch, path.name)
        new.write_bytes(file.text.encode())
        new.chmod(file.mode)
        new.replace(path)
    return "installed"


def _remove(path: pathlib.Path, file: File, dry_run: bool) -> str:
    if not path.exists():
        return "absent"
    if dry_run:
        return "would-remove"
    path.unlink()
    if path.parent.name.endswith(".d"):
        with contextlib.suppress(OSError):  # It may hold other files.
            path.parent.rmdir()
    return "removed"

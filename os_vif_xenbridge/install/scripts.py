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
PACKAGES_SIGNATURE = "# A part of the package os-vif-xenbridge."
PACKAGES_PYTHON = "/usr/bin/python3"
PACKAGES_UNITS = "usr/lib/systemd/system"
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


def programs(python: str = sys.executable) -> list[File]:
    """Return Xen's script, Xen's hook and libvirt's hook."""
    return [
        File(
            path,
            (_TEMPLATES / template)
            .read_text()
            .replace("@PYTHON@", shlex.quote(python)),
            0o755,
        )
        for path, template in (
            (SCRIPT, guest_config.SCRIPT),
            (HOOK, "xenbridge.hook"),
            (LIBVIRT_HOOK, "libvirt.hook"),
        )
    ]


def packages_programs() -> list[File]:
    return list(map(for_package, programs(PACKAGES_PYTHON)))


def drop_ins() -> list[File]:
    return [
        File(f"{UNITS}/{unit}.service.d/xenbridge.conf", _AFTER_OVS)
        for unit in STARTERS
    ]


def has_package(root: pathlib.Path) -> bool:
    """Return True if apt has installed us, and so owns these files."""
    return (root / PACKAGES_UNITS / "xenbridge.service").exists()


def for_package(file: File) -> File:
    return file._replace(
        path=file.path.replace(UNITS, PACKAGES_UNITS),
        text=file.text.replace(SIGNATURE, PACKAGES_SIGNATURE),
    )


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


def is_ours(path: pathlib.Path, signature: str = SIGNATURE) -> bool:
    return (
        path.is_file()
        and not path.is_symlink()
        and signature.encode() in path.read_bytes().splitlines()[:5]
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

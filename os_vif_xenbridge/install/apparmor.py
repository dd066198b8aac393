# SPDX-License-Identifier: Apache-2.0
"""Let libvirtd start an HVM guest's emulator.

Debian's AppArmor profile for libvirtd lacks the rule. It belongs in the
profile's local file, which may also hold the operator's own rules.
"""

from __future__ import annotations

import pathlib
import subprocess

from os_vif_xenbridge.install.scripts import FileOutcome
from os_vif_xenbridge.model.outcomes import FAILED

_PROFILE = "etc/apparmor.d/usr.sbin.libvirtd"
_LOCAL = "etc/apparmor.d/local/usr.sbin.libvirtd"
_LOADED = pathlib.Path("/sys/kernel/security/apparmor/profiles")
_RULE = b"/usr/libexec/xen-qemu-system-i386 PUx, # By 'xenbridge install'.\n"
_RELOAD_SECONDS = 120


def apply(
    root: pathlib.Path, remove: bool, dry_run: bool, is_live: bool
) -> list[FileOutcome]:
    """Add or remove the rule. Do nothing on a host without the profile."""
    if not (root / _PROFILE).exists():
        return []
    path = root / _LOCAL
    try:
        result = _edit(path, remove, dry_run)
        if is_live and _is_loaded():
            _reload(root / _PROFILE)
    except subprocess.CalledProcessError as error:
        return [FileOutcome(str(path), FAILED, error.stderr.strip())]
    except (OSError, subprocess.TimeoutExpired) as error:
        return [FileOutcome(str(path), FAILED, str(error))]
    return [FileOutcome(str(path), result)]


def _edit(path: pathlib.Path, remove: bool, dry_run: bool) -> str:
    old = path.read_bytes() if path.exists() else b""
    others = old.replace(_RULE, b"")
    if (others == old) == remove:
        return "absent" if remove else "unchanged"
    if dry_run:
        return "would-remove" if remove else "would-install"
    path.parent.mkdir(exist_ok=True)
    # First, since the operator's last line may lack its end.
    path.write_bytes(others if remove else _RULE + others)
    return "removed" if remove else "installed"


def _is_loaded() -> bool:
    return _LOADED.exists() and any(
        line.startswith("libvirtd ")
        for line in _LOADED.read_text().split("\n")
    )


def _reload(profile: pathlib.Path) -> None:
    subprocess.run(
        ["apparmor_parser", "--replace", profile],
        capture_output=True,
        check=True,
        text=True,
        timeout=_RELOAD_SECONDS,
    )

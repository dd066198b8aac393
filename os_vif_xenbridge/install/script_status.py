# SPDX-License-Identifier: Apache-2.0
"""Could Xen run the hotplug script?"""

from __future__ import annotations

import pathlib
import re
import shlex

from os_vif_xenbridge.install import scripts
from os_vif_xenbridge.model.outcomes import FAILED

_LOADED_PROFILES = "sys/kernel/security/apparmor/profiles"
_PROFILE_FILES = ("usr.sbin.libvirtd", "usr.sbin.virtxend")
_NEEDED_RULES = {
    "/etc/xen/scripts/** rmix,": r"/etc/xen/scripts/\*\*?\s+\w*x",
    "/usr/bin/* PUx,": r"/(usr/|\{,usr/\}|\{usr/,\})bin/\*\s+\w*[Uu]x",
}


def is_installed() -> bool:
    try:
        return _is_ours(pathlib.Path("/"))
    except OSError:
        return False


def status(root: pathlib.Path = pathlib.Path("/")) -> tuple[str, str]:
    """Return a state, and its detail."""
    path = root / scripts.SCRIPT
    try:
        if not path.exists():
            return "unused", "'xenbridge install' has not been run"
        if not _is_ours(root):
            return "warning", f"'xenbridge install' did not write {path}"
        if not path.with_name("vif-common.sh").exists():
            return "warning", f"{path.parent} lacks Xen's vif-common.sh"
        if obstacle := _script_fault(path) or _apparmor_fault(root):
            return FAILED, obstacle
        if outdated := _outdated(root):
            return "warning", outdated
    except OSError as error:
        return "unknown", str(error)
    return "ok", str(path)


def _is_ours(root: pathlib.Path) -> bool:
    has_package = scripts.has_package(root)
    mark = scripts.PACKAGES_SIGNATURE if has_package else scripts.SIGNATURE
    return scripts.is_ours(root / scripts.SCRIPT, mark)


def _outdated(root: pathlib.Path) -> str:
    wanted, remedy = scripts.programs(), "run 'xenbridge install'"
    if scripts.has_package(root):
        wanted, remedy = scripts.packages_programs(), "take the package's file"
    for file in wanted[:2]:
        if not scripts.is_current(path := root / file.path, file):
            return f"{path} is of another release or Python: {remedy}"
    return ""


def _script_fault(path: pathlib.Path) -> str:
    if not path.stat().st_mode & 0o100:
        return f"{path} is not executable: run 'xenbridge install'"
    for value in re.findall(r"^python=(.+)", _text(path), re.MULTILINE):
        python = "".join(shlex.split(value))
        if not pathlib.Path(python).exists():
            return f"its Python, {python}, is gone: run 'xenbridge install'"
    return ""


def _apparmor_fault(root: pathlib.Path) -> str:
    loaded = _text(root / _LOADED_PROFILES)
    for name in _PROFILE_FILES:
        daemon = name.rpartition(".")[2]
        profile, local = (
            root / "etc/apparmor.d" / directory / name
            for directory in ("", "local")
        )
        if not re.search(rf"\b{daemon} \(enforce\)", loaded):
            continue
        rules = _text(profile) + _text(local)
        for rule, pattern in _NEEDED_RULES.items():
            if not re.search(rf"^\s*{pattern}", rules, re.MULTILINE):
                return (
                    f"AppArmor keeps {daemon} from running it: add '{rule}' "
                    f"to {local}, and run 'apparmor_parser -r {profile}'"
                )
    return ""


def _text(path: pathlib.Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""

# SPDX-License-Identifier: Apache-2.0
"""What xenstore says of a guest's NIC."""

from __future__ import annotations

from collections.abc import Iterable
import dataclasses
import os
import re
import shutil
import subprocess

from os_vif_xenbridge import exceptions, naming

# xl renames a guest for as long as it migrates.
_WHILE_MIGRATING = re.compile(r"--(incoming|migratedaway)$")


@dataclasses.dataclass(frozen=True)
class Guest:
    uuid: str
    name: str


def read(*paths: str, is_raw: bool = True) -> str | None:
    done = subprocess.run(
        ["xenstore-read", *["-R"] * is_raw, *paths],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    return None if done.returncode else done.stdout


def require(path: str) -> str:
    if value := read(path):
        return value
    raise exceptions.UsageError(f"xenstore has no {path}")


def guest_of(backend: str) -> Guest:
    """For a stub domain's NIC, that is the guest which it serves."""
    domid = require(f"{backend}/frontend-id")
    domid = read(f"/local/domain/{domid}/target") or domid
    vm = require(f"/local/domain/{domid}/vm")
    name = _WHILE_MIGRATING.sub("", read(f"{vm}/name") or "")
    return Guest(require(f"{vm}/uuid").lower(), name)


def guest_using(device: str) -> Guest | None:
    """Return whose PV device this is, once its hotplug script has run.

    Until then it may be on a bridge only through an earlier device's row.
    """
    backend = _backend_of(device)
    if not backend or device.endswith("-emu"):
        return None
    if read(f"{backend}/hotplug-status") != "connected":
        return None
    try:
        return guest_of(backend)
    except exceptions.UsageError:
        return None  # Its domain is being destroyed.


def nics(devices: Iterable[str]) -> dict[str, tuple[str, Guest]]:
    """Return the MAC address and guest of each of Xen's devices, if known.

    One call reads them all, and fails for all if a guest has just gone.
    """
    backends = {d: path for d in devices if (path := _backend_of(d))}
    if not (backends and shutil.which("xenstore-read")):
        return {}
    paths: list[str] = []
    for backend in backends.values():
        domain = f"/local/domain/{backend.split('/')[2]}"
        paths += f"{backend}/mac", f"{domain}/vm", f"{domain}/name"
    values = (read(*paths, is_raw=False) or "").splitlines()
    if len(values) != len(paths):
        return {}
    rows = zip(backends, values[::3], values[1::3], values[2::3], strict=True)
    return {
        device: (mac.lower(), Guest(os.path.basename(vm), _unescaped(name)))
        for device, mac, vm, name in rows
    }


def _unescaped(value: str) -> str:
    """Without -R, it prints a byte that is not plain ASCII as an escape."""
    data = value.encode().decode("unicode_escape").encode("latin-1")
    return data.decode(errors="replace")


def _backend_of(device: str) -> str | None:
    if nic_id := naming.xen_nic_id(device):
        return "backend/vif/" + nic_id.replace(".", "/")
    # The kernel's device for a renamed one is still vif-<domid>-<n>.
    parent = os.path.realpath(f"/sys/class/net/{naming.nic_of(device)}/device")
    match = re.fullmatch(r"vif-(\d+)-(\d+)", os.path.basename(parent))
    return f"backend/vif/{match[1]}/{match[2]}" if match else None

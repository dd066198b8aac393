# SPDX-License-Identifier: Apache-2.0
"""What xenstore says of a guest's NIC."""

from __future__ import annotations

import dataclasses
import os
import re
import subprocess

from os_vif_xenbridge import exceptions, naming

# xl renames a guest for as long as it migrates.
_WHILE_MIGRATING = re.compile(r"--(incoming|migratedaway)$")


@dataclasses.dataclass(frozen=True)
class Guest:
    uuid: str
    name: str


def read(path: str) -> str | None:
    done = subprocess.run(
        ["xenstore-read", "-R", path],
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
    if nic_id := naming.xen_nic_id(device):
        backend = "backend/vif/" + nic_id.replace(".", "/")
    else:
        # The kernel's device for a renamed one is still vif-<domid>-<n>.
        parent = os.path.realpath(f"/sys/class/net/{device}/device")
        backend = "backend/" + os.path.basename(parent).replace("-", "/")
    if read(f"{backend}/hotplug-status") != "connected":
        return None
    try:
        return guest_of(backend)
    except exceptions.UsageError:
        return None  # Its domain is being destroyed.

# SPDX-License-Identifier: Apache-2.0
"""What xenstore says of a guest's NIC. Every read has a deadline."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
import dataclasses
import os
import re
import shutil
import subprocess

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xen import names as xen_names

# An answer can come just as the caller's time runs out.
_MIN_SECONDS = 0.25
_MAX_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class Guest:
    uuid: str
    name: str


@dataclasses.dataclass(frozen=True)
class VifBackend:
    """Dom0's side of one NIC, as the toolstack configured it."""

    path: str
    mac: str
    bridge: str
    guest: Guest
    """For a stub domain's NIC, the guest that the stub domain serves."""
    domain_uuid: str
    is_preserved: bool
    """Its domain has ended, and xl keeps it only for a core dump."""
    is_incoming: bool = False
    """Xl is migrating its guest to this host, and has not yet committed."""


def read(path: str, deadline: Deadline) -> str | None:
    """Return a key's value, or None if it cannot be read."""
    values = _read_all([path], deadline)
    return values[0] if values else None


def require(path: str, deadline: Deadline) -> str:
    if value := read(path, deadline):
        return value
    raise exceptions.UsageError(f"xenstore has no {path}")


def backend_at(path: str, deadline: Deadline) -> VifBackend:
    keys = _keys(path)
    values = _read_all(keys, deadline) or [require(k, deadline) for k in keys]
    return _backend(path, values, deadline)


def find_backend(path: str, deadline: Deadline) -> VifBackend | None:
    return _backends([path], deadline).get(path)


def backends(
    devices: Iterable[str], deadline: Deadline
) -> dict[str, VifBackend]:
    """Return the backend of each device that xenstore knows, by device."""
    paths = {d: path for d in devices if (path := backend_path(d))}
    found = _backends(sorted(set(paths.values())), deadline)
    return {d: found[path] for d, path in paths.items() if path in found}


def backend_path(device: str) -> str | None:
    if nic_id := xen_names.nic_id(device):
        return "backend/vif/" + nic_id.replace(".", "/")
    # The kernel's device for a renamed one is still vif-<domid>-<n>.
    parent = os.path.realpath(
        f"/sys/class/net/{xen_names.nic_key(device)}/device"
    )
    match = re.fullmatch(r"vif-(\d+)-(\d+)", os.path.basename(parent))
    return f"backend/vif/{match[1]}/{match[2]}" if match else None


def _backends(paths: list[str], deadline: Deadline) -> dict[str, VifBackend]:
    """Read them all in one call, which fails if one guest has just gone."""
    if not paths:
        return {}
    keys = [_keys(path) for path in paths]
    if values := _read_all([key for each in keys for key in each], deadline):
        size = len(keys[0])
        return {
            path: _backend(path, values[n * size : (n + 1) * size], deadline)
            for n, path in enumerate(paths)
        }
    if len(paths) == 1 or read("domid", deadline) is None:
        return {}
    half = len(paths) // 2
    first, second = paths[:half], paths[half:]
    return _backends(first, deadline) | _backends(second, deadline)


def _keys(backend: str) -> list[str]:
    return [f"{backend}/mac", f"{backend}/bridge", *_names(_domain(backend))]


def _domain(backend: str) -> str:
    return f"/local/domain/{backend.split('/')[-2]}"


def _names(domain: str) -> list[str]:
    return [f"{domain}/vm", f"{domain}/name"]


def _backend(
    path: str, values: Sequence[str], deadline: Deadline
) -> VifBackend:
    mac, bridge, own_vm, name = values
    vm = own_vm
    if xen_names.may_be_stub_domain(name) and (
        target := read(f"{_domain(path)}/target", deadline)
    ):
        served = _read_all(_names(f"/local/domain/{target}"), deadline)
        vm, name = served or (vm, name)
    return VifBackend(
        path=path,
        mac=mac.lower(),
        bridge=bridge,
        guest=Guest(_uuid(vm), xen_names.without_migration_suffix(name)),
        domain_uuid=_uuid(own_vm),
        # A preserved domain gets a new vm directory, with no start time.
        is_preserved=xen_names.may_be_preserved(name)
        and read(f"{vm}/start_time", deadline) is None,
        is_incoming=xen_names.is_incoming(name),
    )


def _uuid(vm: str) -> str:
    return os.path.basename(vm).lower()


def _read_all(paths: Sequence[str], deadline: Deadline) -> list[str] | None:
    # Ask first: exec reports a closed directory on PATH as "denied".
    if not (program := shutil.which("xenstore-read")):
        return None  # This is not a Xen host.
    try:
        done = subprocess.run(
            [program, *paths],
            capture_output=True,
            timeout=min(max(deadline.remaining(), _MIN_SECONDS), _MAX_SECONDS),
        )
    except subprocess.TimeoutExpired:
        raise exceptions.TimedOutError(
            f"xenstore did not answer in time for {paths[0]}: is xenstored "
            "running?"
        ) from None
    if done.returncode:
        return None
    return [_unescaped(line) for line in done.stdout.splitlines()]


def _unescaped(value: bytes) -> str:
    """Decode the escapes that xenstore-read prints for non-ASCII bytes."""
    data = value.decode("unicode_escape").encode("latin-1")
    return data.decode(errors="replace")

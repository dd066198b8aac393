# SPDX-License-Identifier: Apache-2.0
"""What xenstore says of a guest's NIC. Every read has a deadline."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
import contextlib
import dataclasses
import os
import re

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xen import names as xen_names
from os_vif_xenbridge.xen import xenbus

_Read = Callable[[str], str | None]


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
    has_left: bool = False
    """Xl has given its guest to another host."""
    is_closing: bool = False
    """The toolstack is taking the NIC away."""
    mtu: int | None = None
    """Xl's ``mtu=``."""

    @property
    def domid(self) -> int:
        return int(self.path.split("/")[-2])


def read(path: str, deadline: Deadline) -> str | None:
    """Return a key's value, or None if it cannot be read."""
    with _reading(deadline) as read_key:
        return read_key(path)


def backend_at(path: str, deadline: Deadline) -> VifBackend | None:
    with _reading(deadline) as read_key:
        return _backend(path, read_key)


def nic_keys(domid: int | str, key: str, deadline: Deadline) -> list[str]:
    """Return one key of each of a domain's NICs, such as ``bridge``."""
    top = f"backend/vif/{domid}"
    with xenbus.connected() as store:
        if store is None:
            return []
        paths = (f"{top}/{n}/{key}" for n in store.children(top, deadline))
        return list(filter(None, (store.read(p, deadline) for p in paths)))


def backends(
    devices: Iterable[str], deadline: Deadline
) -> dict[str, VifBackend]:
    """Return the backend of each device that xenstore knows, by device."""
    paths = {d: path for d in devices if (path := backend_path(d))}
    if not paths:
        return {}
    with _reading(deadline) as read_key:
        found = {path: _backend(path, read_key) for path in {*paths.values()}}
    return {d: each for d, path in paths.items() if (each := found[path])}


def backend_path(device: str) -> str | None:
    if nic_id := xen_names.nic_id(device):
        return "backend/vif/" + nic_id.replace(".", "/")
    # The kernel's device for a renamed one is still vif-<domid>-<n>.
    try:
        parent = os.readlink(
            f"/sys/class/net/{xen_names.nic_key(device)}/device"
        )
    except OSError:
        return None  # It is virtual, or has just gone.
    match = re.fullmatch(r"vif-(\d+)-(\d+)", os.path.basename(parent))
    return f"backend/vif/{match[1]}/{match[2]}" if match else None


@contextlib.contextmanager
def _reading(deadline: Deadline) -> Iterator[_Read]:
    with xenbus.connected() as store:
        yield lambda path: store.read(path, deadline) if store else None


def _backend(path: str, read_key: _Read) -> VifBackend | None:
    """Return None if a key is missing, as when the guest has just gone."""
    domid = path.split("/")[-2]
    mac, bridge = read_key(f"{path}/mac"), read_key(f"{path}/bridge")
    if not mac or bridge is None or not (own := _domain(domid, read_key)):
        return None
    guest = own
    if xen_names.may_be_stub_domain(own.name) and (
        target := read_key(f"/local/domain/{domid}/target")
    ):
        guest = _domain(target, read_key) or own
    name, mtu = guest.name, read_key(f"{path}/mtu")
    return VifBackend(
        path=path,
        mac=mac.lower(),
        bridge=bridge,
        guest=Guest(guest.uuid, xen_names.without_migration_suffix(name)),
        domain_uuid=own.uuid,
        # A preserved domain gets a new vm directory, with no start time.
        is_preserved=xen_names.may_be_preserved(name)
        and read_key(f"/vm/{guest.uuid}/start_time") is None,
        is_incoming=xen_names.is_incoming(name),
        has_left=xen_names.has_left(name),
        is_closing=read_key(f"{path}/online") == "0",
        mtu=int(mtu) if mtu and mtu.isdecimal() else None,
    )


def _domain(domid: str, read_key: _Read) -> Guest | None:
    vm, name = (read_key(f"/local/domain/{domid}/{k}") for k in ("vm", "name"))
    if not vm or name is None:
        return None
    return Guest(os.path.basename(vm).lower(), name)

# SPDX-License-Identifier: Apache-2.0
"""Find the NICs that an operator means by a word. Every command uses this.

No kind of word has precedence. One that could mean two things is refused.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Nic,
    Stray,
)
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.xen import names as xen_names

HELP = (
    "A guest's name, UUID or domid; or one NIC's port id, the start of that, "
    "its MAC address or a device."
)


class UnknownError(exceptions.UsageError):
    """The word means nothing on this host."""


class _Entry(NamedTuple):
    nic: str | Stray
    """A port id, if it is plugged."""
    port_ids: set[str]
    mac_addresses: set[str]
    devices: set[str]
    guest: str
    """The same for all of one guest's NICs."""
    guest_names: set[str]
    guest_ids: set[str]
    """Its UUIDs and domids."""

    @property
    def label(self) -> str:
        """Return a key that a port shares with its stray devices."""
        return f"port {min(self.port_ids)}" if self.port_ids else str(self.nic)


def nics(snapshot: HostSnapshot, word: str) -> list[str | Stray]:
    """Return the plugged ports' ids, and the strays, that a word means."""
    if found := _find(snapshot, word):
        return found
    raise UnknownError(
        f"no guest or port on this host has the name, id, MAC address or "
        f"device {word!r}"
    )


def ports(snapshot: HostSnapshot, word: str) -> list[str]:
    """Return the plugged ports that a word means."""
    chosen = nics(snapshot, word)
    if port_ids := _plugged(snapshot, chosen):
        return port_ids
    raise exceptions.UsageError(
        f"{word!r} is {chosen[0]}, and not plugged: try 'xenbridge why'"
    )


def one_port(snapshot: HostSnapshot, word: str) -> str:
    port_id, *others = port_ids = ports(snapshot, word)
    if others:
        raise exceptions.UsageError(
            f"{word!r} has ports {', '.join(port_ids)}: name one of them"
        )
    return port_id


def ports_or_id(snapshot: HostSnapshot, word: str) -> list[str]:
    """Like `ports`, but accept an unknown UUID, so unplug can repeat."""
    if naming.UUID.fullmatch(word.lower()):
        return _plugged(snapshot, _find(snapshot, word)) or [word.lower()]
    return ports(snapshot, word)


def ports_or_name(
    snapshot: HostSnapshot, access: Access, word: str
) -> list[str]:
    """Like `ports_or_id`, but ask neutron for a word that means nothing."""
    try:
        return ports_or_id(snapshot, word)
    except UnknownError:
        if access.has_credentials() and (port := access.client().port(word)):
            return [port.id]
        raise


def _plugged(
    snapshot: HostSnapshot, chosen: Sequence[str | Stray]
) -> list[str]:
    named = {
        each if isinstance(each, str) else each.port_id for each in chosen
    }
    return [port_id for port_id in snapshot.port_ids if port_id in named]


def _find(snapshot: HostSnapshot, word: str) -> list[str | Stray]:
    meanings: dict[str, list[_Entry]] = {}
    for entry in _entries(snapshot) if word else ():
        for meaning in _meanings(entry, word):
            meanings.setdefault(meaning, []).append(entry)
    distinct: dict[frozenset[str], str] = {}
    for meaning, entries in meanings.items():
        distinct.setdefault(frozenset(e.label for e in entries), meaning)
    if len(distinct) > 1:
        raise _ambiguous(word, distinct)
    chosen = {id(e.nic): e.nic for found in meanings.values() for e in found}
    return list(chosen.values())


def _meanings(entry: _Entry, word: str) -> Iterator[str]:
    lower = word.lower()
    if (
        word in entry.devices
        or lower in entry.mac_addresses
        or any(port_id.startswith(lower) for port_id in entry.port_ids)
    ):
        yield entry.label
    if word in entry.guest_names or lower in entry.guest_ids:
        yield f"guest {entry.guest}"


def _ambiguous(
    word: str, meanings: dict[frozenset[str], str]
) -> exceptions.UsageError:
    # A guest is the likelier meaning, so it must be among the two.
    first, second, *_ = sorted(
        meaning
        if meaning in labels
        else f"{meaning} with {', '.join(sorted(labels))}"
        for labels, meaning in meanings.items()
    )
    return exceptions.UsageError(
        f"{word!r} fits {len(meanings)} ports or guests, such as {first} and "
        f"{second}: give more of the id, or a device"
    )


def _entries(snapshot: HostSnapshot) -> Iterator[_Entry]:
    yield from map(_nic_entry, snapshot.nics.values())
    for port_id in snapshot.unreadable:
        bridge = naming.device_name("xbr", port_id)
        yield _Entry(port_id, {port_id}, set(), {bridge}, "", set(), set())
    yield from (_stray_entry(s) for s in snapshot.strays if s.devices)


def _nic_entry(nic: Nic) -> _Entry:
    wiring, devices = nic.wiring, nic.all_devices
    running = next(filter(None, (d.instance_id for d in devices)), "")
    # After 'xl rename', the name in the mark may be another guest's.
    names = {device.instance_name for device in devices} - {""}
    return _Entry(
        nic=wiring.port_id,
        port_ids={wiring.port_id},
        mac_addresses={wiring.mac, *(device.mac for device in devices)},
        devices=set(nic.own_names),
        guest=running or wiring.instance_id,
        guest_names=names or {wiring.instance_name},
        guest_ids={wiring.instance_id, *_guest_ids(devices)},
    )


def _stray_entry(stray: Stray) -> _Entry:
    domid = xen_names.nic_key(stray.devices[0]).partition(".")[0]
    return _Entry(
        nic=stray,
        port_ids=stray.port_ids,
        mac_addresses={stray.mac},
        devices=set(stray.devices),
        guest=stray.instance_id or domid,
        guest_names={stray.instance_name},
        guest_ids={stray.instance_id, *_guest_ids(stray.guest_devices)},
    )


def _guest_ids(devices: Iterable[GuestDevice]) -> set[str]:
    return {each for d in devices for each in (d.instance_id, _domid(d))}


def _domid(device: GuestDevice) -> str:
    if nic_id := xen_names.nic_id(device.name):
        return nic_id.partition(".")[0]
    return device.backend.split("/")[-2] if device.backend else ""

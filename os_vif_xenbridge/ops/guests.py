# SPDX-License-Identifier: Apache-2.0
"""Find the NICs that an operator means by a word."""

from __future__ import annotations

from typing import NamedTuple

from os_vif_xenbridge import exceptions, naming
from os_vif_xenbridge.ops import inventory
from os_vif_xenbridge.snapshot import HostSnapshot, Nic, Stray

HELP = (
    "A guest's name or UUID; or one NIC's port id, the start of that, its "
    "MAC address or a device."
)


class _Entry(NamedTuple):
    nic: str | Stray
    """A port id, if it is plugged."""
    port_ids: set[str]
    guest: str
    """The same for all of one guest's NICs."""
    names: set[str]
    ids: set[str]
    """Like `names`, but their letter case does not matter."""


def select(snapshot: HostSnapshot, text: str) -> list[str | Stray]:
    """Return the plugged ports' ids, and the strays, of exactly one guest."""
    entries = [
        *(_of_nic(nic) for nic in snapshot.nics.values()),
        *(_Entry(p, {p}, p, set(), {p}) for p in snapshot.unreadable),
        *(_of_stray(stray) for stray in snapshot.strays if stray.devices),
    ]
    lower = text.lower()
    found = [e for e in entries if text in e.names or lower in e.ids]
    if not found:
        found = [
            entry
            for entry in entries
            if any(port_id.startswith(lower) for port_id in entry.port_ids)
        ]
        # Half an id is meant as one port's.
        found = [e._replace(guest=min(e.port_ids)) for e in found]
    if not (found and text):
        raise exceptions.UsageError(
            f"no guest or port on this host has the name, id, MAC address or "
            f"device {text!r}"
        )
    _require_one_guest(text, found)
    return [entry.nic for entry in found]


def one_port(snapshot: HostSnapshot, text: str) -> str:
    """Return the one plugged port that a word means."""
    chosen = select(snapshot, text)
    port_ids = [each for each in chosen if isinstance(each, str)]
    if not port_ids:
        raise exceptions.UsageError(
            f"{text!r} is {chosen[0]}, and not plugged: try 'xenbridge why'"
        )
    if len(port_ids) > 1:
        raise exceptions.UsageError(
            f"{text!r} has ports {', '.join(port_ids)}: name one of them"
        )
    return port_ids[0]


def _require_one_guest(text: str, found: list[_Entry]) -> None:
    guests = {entry.guest: entry for entry in found}
    # A port and the devices that have strayed from it are one NIC.
    is_one_port = set.intersection(*(entry.port_ids for entry in found))
    if len(guests) > 1 and not is_one_port:
        first, second, *_ = (str(entry.nic) for entry in guests.values())
        raise exceptions.UsageError(
            f"{text!r} fits {len(guests)} ports or guests, such as {first} "
            f"and {second}: give more of the id, or a device"
        )


def _of_nic(nic: Nic) -> _Entry:
    wiring = nic.wiring
    ids = {wiring.port_id, wiring.instance_id, wiring.mac}
    ids.update(device.instance_id for device in nic.devices)
    ids.update(device.mac for device in nic.devices)
    names = {wiring.instance_name, *(d.instance_name for d in nic.devices)}
    running = next(filter(None, (d.instance_id for d in nic.devices)), "")
    return _Entry(
        wiring.port_id,
        {wiring.port_id},
        running or wiring.instance_id,
        {*inventory.own_devices(nic), *names},
        ids,
    )


def _of_stray(stray: Stray) -> _Entry:
    domid = naming.nic_of(stray.devices[0]).partition(".")[0]
    return _Entry(
        stray,
        stray.port_ids,
        stray.instance_id or domid,
        {*stray.devices, stray.instance_name},
        {*stray.port_ids, stray.instance_id, stray.mac},
    )

# SPDX-License-Identifier: Apache-2.0
"""What we note about ports on disk. docs/host-format.md specifies the files.

They are below /run, since they do not outlive the host's guests. `xen.moved`
has the one that does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
import contextlib
import dataclasses
import enum
import fcntl
import json
import os
import pathlib
import struct
import time
from typing import NamedTuple
import uuid as uuids

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xen import moved

_TOP = pathlib.Path("/run/xenbridge")
_DEPARTURES = "departures"
_LOCKS = _TOP / "moves.lock"
_FLOCK = struct.Struct("hhqqi4x")


class Kind(enum.Enum):
    """A note about one port. The value is its directory."""

    ARRIVAL = "arrivals"
    """Its guest is on its way here."""
    UNCHECKED = "unchecked"
    """Its guest has started here while neutron could not be asked."""
    USED = "used"
    """A guest has run on it here, while it was bound here."""
    UNPLUGGED = "unplugged"
    """An operator has taken it from its running guest."""


class Note(NamedTuple):
    kind: Kind
    group: str
    """The guest's UUID for a move, and otherwise the hypervisor's key."""
    port_id: str

    @property
    def path(self) -> pathlib.Path:
        return _TOP / self.kind.value / self.group / self.port_id


class Departure(NamedTuple):
    uuid: str
    name: str
    target: str
    port_ids: Sequence[str]


@dataclasses.dataclass(frozen=True)
class PortNotes:
    """All of the notes about one port."""

    arrival: Note | None = None
    bound_for: float | None = None
    """Seconds since the arriving port was bound here."""
    departure: Departure | None = None
    used: Note | None = None
    unplugged: Note | None = None
    unchecked: Note | None = None
    has_mover: bool = False
    """Another process or thread is moving the guest."""
    has_moved_away: bool = False
    """Its guest has left this host, perhaps before a reboot."""

    @property
    def moving_guest(self) -> str | None:
        if self.arrival:
            return self.arrival.group
        return self.departure.uuid if self.departure else None


def of_port(port_id: str, hypervisor: str) -> PortNotes:
    def find(kind: Kind, *groups: str) -> Note | None:
        paths = ((g, f"{_TOP}/{kind.value}/{g}/{port_id}") for g in groups)
        found = (Note(kind, g, port_id) for g, p in paths if os.path.exists(p))
        return next(found, None)

    arrival = find(Kind.ARRIVAL, *_names(Kind.ARRIVAL.value))
    notes = PortNotes(
        arrival,
        _bound_for(arrival) if arrival else None,
        next((d for d in departures() if port_id in d.port_ids), None),
        find(Kind.USED, hypervisor),
        find(Kind.UNPLUGGED, hypervisor),
        has_moved_away=moved.is_noted(port_id),
        unchecked=find(Kind.UNCHECKED, hypervisor),
    )
    if notes.moving_guest and _is_locked(notes.moving_guest):
        return dataclasses.replace(notes, has_mover=True)
    return notes


@contextlib.contextmanager
def locked(uuid: str, seconds: float, job: str = "") -> Iterator[int]:
    """Lock a guest's move. A child that has the descriptor holds it too."""
    with _writing(_TOP):
        descriptor = os.open(_LOCKS, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        for _ in Deadline.after(seconds).polling():
            with contextlib.suppress(BlockingIOError):
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _byte_of(uuid))
                break
        else:
            raise exceptions.ConflictError(
                f"{job or f'an earlier migration of guest {uuid}'} is still "
                "under way"
            )
        yield descriptor
    finally:
        os.close(descriptor)


def are_current(notes: PortNotes) -> bool:
    """Return True if the notes of a move are still there."""
    if notes.arrival:
        return notes.arrival.path.exists()
    return not notes.departure or notes.departure in departures()


def write(note: Note) -> None:
    with _writing(note.path.parent):
        note.path.write_text("")


def expect(uuid: str, port_ids: Iterable[str]) -> None:
    """Note that a guest is on its way here, even one that has no port."""
    with _writing(_TOP / Kind.ARRIVAL.value / uuid):
        for port_id in port_ids:
            write(Note(Kind.ARRIVAL, uuid, port_id))


def is_expected(uuid: str) -> bool:
    return uuid in _names(Kind.ARRIVAL.value)


def mark_as_bound(arrival: Note) -> None:
    with (
        contextlib.suppress(FileNotFoundError),
        arrival.path.open("r+") as file,
    ):
        file.write("bound")


def forget(note: Note) -> None:
    note.path.unlink(missing_ok=True)
    if note.kind is Kind.ARRIVAL:
        forget_guest(note.group)


def forget_guest(uuid: str) -> None:
    with contextlib.suppress(OSError):  # It may hold other ports' notes.
        (_TOP / Kind.ARRIVAL.value / uuid).rmdir()


def arrivals(uuid: str) -> list[Note]:
    port_ids = _names(f"{Kind.ARRIVAL.value}/{uuid}")
    return [Note(Kind.ARRIVAL, uuid, port_id) for port_id in port_ids]


def moving_ports() -> dict[str, str]:
    """Return the guest's UUID for each port that may be moving."""
    return {
        note.port_id: uuid
        for uuid in _names(Kind.ARRIVAL.value)
        for note in arrivals(uuid)
    } | {p: each.uuid for each in departures() for p in each.port_ids}


def noted_ports(hypervisor: str) -> set[str]:
    return {*moving_ports()}.union(
        *(
            _names(f"{k.value}/{hypervisor}")
            for k in (Kind.USED, Kind.UNCHECKED, Kind.UNPLUGGED)
        )
    )


def depart(departure: Departure) -> None:
    draft = _TOP / f"{departure.uuid}.new"
    with _writing(_TOP / _DEPARTURES):
        draft.write_text(json.dumps(departure._asdict()))
        draft.replace(_TOP / _DEPARTURES / departure.uuid)


def departure(uuid: str) -> Departure | None:
    with contextlib.suppress(FileNotFoundError):
        fields = json.loads((_TOP / _DEPARTURES / uuid).read_text())
        ports = tuple(fields["port_ids"])
        return Departure(uuid, fields["name"], fields["target"], ports)
    return None


def departures() -> list[Departure]:
    return list(filter(None, map(departure, _names(_DEPARTURES))))


def forget_departure(uuid: str) -> None:
    (_TOP / _DEPARTURES / uuid).unlink(missing_ok=True)


def _bound_for(arrival: Note) -> float | None:
    with contextlib.suppress(FileNotFoundError):
        status = arrival.path.stat()
        return time.time() - status.st_mtime if status.st_size else None
    return None


def _byte_of(uuid: str) -> bytes:
    """Each guest has one byte of the file, so nothing is left to remove."""
    offset = uuids.UUID(uuid).int % (2**61 - 1)
    return _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)


def _is_locked(uuid: str) -> bool:
    with contextlib.suppress(FileNotFoundError), _LOCKS.open() as locks:
        holder = fcntl.fcntl(locks, fcntl.F_OFD_GETLK, _byte_of(uuid))
        return bool(_FLOCK.unpack(holder)[0] != fcntl.F_UNLCK)
    return False


def _names(directory: str) -> list[str]:
    # Only root has notes.
    with contextlib.suppress(FileNotFoundError, PermissionError):
        return sorted(os.listdir(f"{_TOP}/{directory}"))
    return []


@contextlib.contextmanager
def _writing(directory: pathlib.Path) -> Iterator[None]:
    try:
        _TOP.mkdir(0o700, exist_ok=True)
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise exceptions.UnavailableError(
            f"cannot write to {directory}: {error.strerror}"
        ) from None

# SPDX-License-Identifier: Apache-2.0
"""Which moves are unfinished. docs/host-format.md specifies the files.

They are below /run, since a move does not outlive either host's guests.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
import contextlib
import fcntl
import json
import os
import pathlib
import shutil
import struct
from typing import NamedTuple
import uuid as uuids

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline

_TOP = pathlib.Path("/run/xenbridge")
_ARRIVALS = _TOP / "arrivals"
_DEPARTURES = _TOP / "departures"
_LOCKS = _TOP / "moves.lock"
_FLOCK = struct.Struct("hhqqi4x")


class BusyError(exceptions.ConflictError):
    """Another process is moving the guest."""


class Departure(NamedTuple):
    uuid: str
    name: str
    target: str
    port_ids: list[str]


@contextlib.contextmanager
def locked(uuid: str, seconds: float) -> Iterator[int]:
    """Be the one to move a guest. A child with the descriptor is one too."""
    with _writing(_TOP):
        descriptor = os.open(_LOCKS, os.O_WRONLY | os.O_CREAT, 0o600)
    # Each guest has one byte of the file, so nothing is left to remove.
    offset = uuids.UUID(uuid).int % (2**61 - 1)
    byte = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
    try:
        for _ in Deadline.after(seconds).polling():
            with contextlib.suppress(BlockingIOError):
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, byte)
                break
        else:
            raise BusyError(
                f"an earlier migration of guest {uuid} is still under way"
            )
        yield descriptor
    finally:
        os.close(descriptor)


def expect(uuid: str, port_ids: Iterable[str]) -> None:
    """Note that a guest is on its way here, with these ports."""
    with _writing(_ARRIVALS / uuid):
        for port_id in port_ids:
            (_ARRIVALS / uuid / port_id).touch()


def arrivals() -> list[str]:
    return _names(_ARRIVALS)


def arriving_ports(uuid: str) -> list[str]:
    return _names(_ARRIVALS / uuid)


def is_arriving(port_id: str) -> bool:
    return any(port_id in arriving_ports(uuid) for uuid in arrivals())


def forget_arrival(uuid: str) -> None:
    shutil.rmtree(_ARRIVALS / uuid, ignore_errors=True)


def depart(departure: Departure) -> None:
    draft = _TOP / f"{departure.uuid}.new"
    with _writing(_DEPARTURES):
        draft.write_text(json.dumps(departure._asdict()))
        draft.replace(_DEPARTURES / departure.uuid)


def departure(uuid: str) -> Departure | None:
    with contextlib.suppress(FileNotFoundError):
        fields = json.loads((_DEPARTURES / uuid).read_text())
        return Departure(*(fields[name] for name in Departure._fields))
    return None


def departures() -> list[Departure]:
    return list(filter(None, map(departure, _names(_DEPARTURES))))


def forget_departure(uuid: str) -> None:
    (_DEPARTURES / uuid).unlink(missing_ok=True)


def _names(directory: pathlib.Path) -> list[str]:
    # Only root has moves.
    with contextlib.suppress(FileNotFoundError, PermissionError):
        return sorted(os.listdir(directory))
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

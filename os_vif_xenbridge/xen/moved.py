# SPDX-License-Identifier: Apache-2.0
"""Remember, also over a reboot, which guests have moved to another host.

A second copy would write to the same disks. A note's key is one of the guest's
ports, or its UUID for a NIC that has no port. It holds the guest's name.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
import contextlib
import os
import pathlib
import shlex

from os_vif_xenbridge import exceptions

_NOTES = pathlib.Path("/var/lib/xenbridge/moved")
_BY_LIBVIRT = pathlib.Path("/run/xenbridge/libvirt")
"""Our hook for libvirt makes it, and notes each incoming migration there."""
_SUSPENDED = pathlib.Path("/run/xenbridge/suspended")


def note(guest: str, keys: Iterable[str], may_be_saved: bool = False) -> None:
    """:param may_be_saved: it may only be in a file, so until the host's
    next boot it can still start.
    """
    with _changing():
        _NOTES.mkdir(parents=True, exist_ok=True)
        for key in keys:
            _remove(_SUSPENDED / key)
            if may_be_saved:
                _SUSPENDED.parent.mkdir(0o700, exist_ok=True)
                _SUSPENDED.mkdir(exist_ok=True)
                (_SUSPENDED / key).touch()
            with (_NOTES / key).open("wb") as file:
                file.write(os.fsencode(f"{guest}\n"))
                file.flush()
                os.fsync(file.fileno())


def is_noted(key: str) -> bool:
    return os.path.exists(f"{_NOTES}/{key}") and not os.path.exists(
        f"{_SUSPENDED}/{key}"
    )


def keys_of(guest: str) -> list[str]:
    found = []
    for path in sorted(_NOTES.glob("*")):
        # Each of a guest's NICs may be removing its notes just now.
        with contextlib.suppress(FileNotFoundError):
            if path.read_bytes() == os.fsencode(f"{guest}\n"):
                found.append(path.name)
    return found


def forget(*keys: str) -> None:
    for key in keys:
        _remove(_NOTES / key, _SUSPENDED / key)


def is_coming_by_libvirt(guest: str) -> bool:
    return os.path.isfile(f"{_BY_LIBVIRT}/{guest}")


def libvirt_calls_our_hook() -> bool:
    return _BY_LIBVIRT.is_dir()


def refusal(
    guest: str, cause: str, port_ids: Iterable[str] = ()
) -> exceptions.ConflictError:
    """:param port_ids: those that the command could not find by itself."""
    end_of_options = ["--"] * guest.startswith("-")
    words = ["xenbridge", "take-over", *end_of_options, guest, *port_ids]
    return exceptions.ConflictError(
        f"guest {guest} must not run twice, and {cause}. If it runs on no "
        f"other host, run: {shlex.join(words)}"
    )


def _remove(*paths: pathlib.Path) -> None:
    with _changing():
        # Even a missing file cannot be removed from a read-only disk.
        for path in filter(os.path.exists, paths):
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def _changing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise exceptions.UnavailableError(
            f"cannot write to {error.filename or _NOTES}: {error.strerror}"
        ) from None

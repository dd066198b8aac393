# SPDX-License-Identifier: Apache-2.0
"""Find a guest's file, and whether this host starts the guest at boot."""

from __future__ import annotations

import contextlib
import pathlib
import re

from os_vif_xenbridge.xen import guest_config

XEN = pathlib.Path("/etc/xen")
_LIBVIRT = pathlib.Path("/etc/libvirt/libxl")
# Debian's place, and Red Hat's and SUSE's.
_OPTIONS = ("/etc/default/xendomains", "/etc/sysconfig/xendomains")
_AUTO_OPTION = re.compile(r"""(?m)^\s*XENDOMAINS_AUTO=["']?([^"'\s#]*)""")
_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|#.*""")
_NAME = re.compile(r"""(?m)(?:^|;)\s*name\s*=\s*(["'])(.*?)\1""")
# A link may lead to anything, even to a disk image.
MAX_BYTES = 2**20


def directory() -> pathlib.Path | None:
    """Return the directory whose guests xendomains starts, if it has one."""
    texts = (text_of(pathlib.Path(each)) for each in _OPTIONS)
    *_, last = f"{XEN}/auto", *_AUTO_OPTION.findall("\n".join(texts))
    return pathlib.Path(last) if last else None


def entry_of(guest: str) -> pathlib.Path | None:
    """Return the file or link by which xendomains starts a guest."""
    return next(iter(_files_of(guest, directory(), "[!.]*")), None)


def is_set_in_libvirt(guest: str) -> bool:
    return (_LIBVIRT / f"autostart/{guest}.xml").is_symlink()


def is_set(guest: str) -> bool:
    return is_set_in_libvirt(guest) or entry_of(guest) is not None


def xl_file_of(guest: str) -> pathlib.Path | None:
    """Xl does not record a guest's file. None if it has none, or several."""
    entry = entry_of(guest)
    found = [entry] if entry else _files_of(guest, XEN, "*.cfg")
    files = {each.resolve() for each in found}
    return files.pop() if len(files) == 1 else None


def libvirt_xml(guest: str) -> str:
    """Return the guest's definition, or "" if libvirt keeps none."""
    return "" if "/" in guest else text_of(_LIBVIRT / f"{guest}.xml")


def ports_of(guest: str) -> list[str]:
    """Return the ports in the guest's xl file or libvirt definition."""
    file = xl_file_of(guest)
    xml = libvirt_xml(guest)
    return guest_config.ports_in(xml + (settings_in(file) if file else ""))


def guest_in(file: pathlib.Path) -> str:
    # Of two settings with one key, xl takes the last.
    *_, (_, name) = ("", ""), *_NAME.findall(settings_in(file))
    return str(name)


def settings_in(file: pathlib.Path) -> str:
    return _COMMENT.sub(r"\1", text_of(file))


def text_of(file: pathlib.Path) -> str:
    """Return "" for what is missing, or cannot be a guest's file."""
    with contextlib.suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_BYTES:
            return file.read_bytes().decode(errors="surrogateescape")
    return ""


def _files_of(
    guest: str, place: pathlib.Path | None, pattern: str
) -> list[pathlib.Path]:
    files = sorted(place.glob(pattern)) if place else []
    return [file for file in files if guest_in(file) == guest]

# SPDX-License-Identifier: Apache-2.0
"""Carry an xl guest's file and autostart to its new host. Xl moves neither."""

from __future__ import annotations

from collections.abc import Iterable
import dataclasses
import itertools
import os
import pathlib

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xen import autostart, moved, xenstore
from os_vif_xenbridge.xen.domains import Domain

_SCRIPTS = autostart.XEN / "scripts"


@dataclasses.dataclass(frozen=True)
class XlFile:
    path: str
    text: str = dataclasses.field(repr=False)
    """It may hold a VNC password."""
    mode: int
    autostarts: bool


def of_guest(domain: Domain) -> XlFile | None:
    file = None if domain.is_libvirts else autostart.xl_file_of(domain.guest)
    if file is None:
        return None
    mode = file.stat().st_mode & 0o644
    autostarts = autostart.entry_of(domain.guest) is not None
    return XlFile(str(file), autostart.text_of(file), mode, autostarts)


def require_guarded(domain: Domain, deadline: Deadline) -> None:
    """Raise if this host would start the guest again at its next boot."""
    if domain.is_libvirts or not (entry := autostart.entry_of(domain.guest)):
        return
    scripts = xenstore.nic_keys(domain.domid, "script", deadline)
    # Of Xen's own, vif-openvswitch calls no hook.
    if not any(
        "call_hooks vif post" in autostart.text_of(_SCRIPTS / script)
        for script in scripts
    ):
        raise exceptions.ConflictError(
            f"it has no NIC whose script could keep {entry} from starting a "
            "second copy: remove that entry, and add it on the target after "
            "the move"
        )


class Delivery:
    """Puts a guest's file on this host. It never overwrites one."""

    def __init__(self) -> None:
        self.remark = ""
        """What the operator should know."""
        self._made: list[pathlib.Path] = []

    def make(self, guest: str, file: XlFile, keys: Iterable[str]) -> None:
        """:param keys: of the notes that hold it back until it has arrived."""
        try:
            own = self._file(guest, file)
            if file.autostarts and not autostart.entry_of(guest):
                moved.note(guest, keys)
                self._link(own)
        except OSError as error:
            raise exceptions.UnavailableError(
                f"cannot write the guest's file: {error}"
            ) from None

    def undo(self) -> None:
        while self._made:
            self._made.pop().unlink(missing_ok=True)

    def _file(self, guest: str, file: XlFile) -> pathlib.Path:
        same = pathlib.Path(file.path)
        has_same = autostart.guest_in(same) == guest
        if own := autostart.xl_file_of(guest) or (same if has_same else None):
            if autostart.text_of(own) != file.text:
                self.remark = f"its own {own} differs, and is kept"
            return own
        own = _unused(autostart.XEN / same.name)
        descriptor = os.open(
            own, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode & 0o644
        )
        self._made.append(own)
        with open(descriptor, "wb") as new:
            new.write(file.text.encode(errors="surrogateescape"))
        if own.name != same.name:
            self.remark = f"its file there is {own}"
        return own

    def _link(self, file: pathlib.Path) -> None:
        if (directory := autostart.directory()) is None:
            self.remark = "XENDOMAINS_AUTO is empty there: it has no autostart"
            return
        directory.mkdir(exist_ok=True)
        link = _unused(directory / file.name)
        link.symlink_to(file)
        self._made.append(link)


def _unused(path: pathlib.Path) -> pathlib.Path:
    others = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    names = itertools.chain([path], others)
    return next(itertools.filterfalse(os.path.lexists, names))

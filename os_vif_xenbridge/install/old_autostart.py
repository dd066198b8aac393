# SPDX-License-Identifier: Apache-2.0
"""Put back the entries that release 2.0 has taken out of /etc/xen/auto."""

from __future__ import annotations

import contextlib
import os
import pathlib

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.install.scripts import FileOutcome
from os_vif_xenbridge.model.outcomes import FAILED
from os_vif_xenbridge.xen import autostart, domains, guest_config, moved

_AUTO = autostart.XEN / "auto"
_ASIDE = autostart.XEN / "auto.migrated"


def put_back(dry_run: bool) -> list[FileOutcome]:
    outcomes = []
    for entry in sorted(_ASIDE.glob("*")):
        try:
            outcomes.append(FileOutcome(f"{entry}", *_restore(entry, dry_run)))
        except (OSError, exceptions.XenbridgeError) as error:
            outcomes.append(FileOutcome(f"{entry}", FAILED, str(error)))
    if not dry_run:
        with contextlib.suppress(OSError):  # It may hold other entries.
            _ASIDE.rmdir()
    return outcomes


def _restore(entry: pathlib.Path, dry_run: bool) -> tuple[str, str]:
    guest, place = autostart.guest_in(entry), _AUTO / entry.name.rstrip("~")
    port_ids = guest_config.ports_in(autostart.settings_in(entry))
    if os.path.lexists(place) or (guest and autostart.entry_of(guest)):
        return "left", f"{_AUTO} has a newer entry: remove this one"
    if not (guest and port_ids):
        return "left", f"move it to {_AUTO} when its guest belongs here again"
    if dry_run:
        return "would-restore", f"{place}"
    if all(each.guest != guest for each in domains.guests()):
        moved.note(guest, port_ids)
    entry.rename(place)
    return "restored", f"{place}"

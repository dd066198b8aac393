# SPDX-License-Identifier: Apache-2.0
"""Note a guest that leaves, and keep it from starting here a second time.

Our hook runs this for Xen's own scripts too, and without the daemon. It prints
the cause of a refusal, and exits with 1.

Usage: guard online|offline XENBUS_PATH
"""

from __future__ import annotations

import pathlib
import sys

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xen import (
    autostart,
    domains,
    guest_config,
    moved,
    xenstore,
)

_MANAGED_SAVES = pathlib.Path("/var/lib/libvirt/libxl/save")
_SECONDS = 10


def starting(nic: xenstore.VifBackend) -> None:
    """Judge a NIC that has no port. Nobody can be asked about its guest.

    Only a start at boot is nobody's decision, so a cluster manager's guests,
    which have no autostart, are never refused.
    """
    name = nic.guest.name
    keys = nic.guest.uuid, *moved.keys_of(name)
    is_incoming = nic.is_incoming or moved.is_coming_by_libvirt(name)
    is_noted = any(map(moved.is_noted, keys))
    if is_noted and not is_incoming and autostart.is_set(name):
        raise moved.refusal(name, "it has moved to another host")
    # Our own script judges each port.
    moved.forget(*{*keys} - {*_ports_of(nic)})


def ended(nic: xenstore.VifBackend) -> None:
    guest = nic.guest
    found = [each for each in domains.guests() if each.uuid == guest.uuid]
    if len(found) > 1:
        return  # It has migrated within this host.
    key = guest_config.port_in(nic.bridge) or guest.uuid
    has_not_arrived = nic.is_incoming or moved.is_coming_by_libvirt(guest.name)
    if nic.has_left or has_not_arrived:
        moved.note(guest.name, [key])
    # Libvirt ends a guest that it has migrated as one that it has saved.
    elif any(each.is_suspended for each in found) and not (
        (_MANAGED_SAVES / f"{guest.name}.save").exists()
    ):
        moved.note(guest.name, [key], may_be_saved=True)


def _ports_of(nic: xenstore.VifBackend) -> list[str | None]:
    bridges = xenstore.nic_keys(nic.domid, "bridge", Deadline.after(_SECONDS))
    return list(map(guest_config.port_in, bridges))


def main(command: str, path: str) -> int:
    try:
        if nic := xenstore.backend_at(path, Deadline.after(_SECONDS)):
            (starting if command == "online" else ended)(nic)
    except exceptions.XenbridgeError as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

# SPDX-License-Identifier: Apache-2.0
"""Announce a guest's MAC address when one of its Xen devices comes up.

After a migration the network still sends the guest's frames to the old host.
A guest without PV drivers says nothing, and OVN waits for a RARP, which Xen's
PV drivers never send. A start cannot be told from a migration, so each gets
one. KVM's devices get none: they are up while the guest still runs elsewhere.
"""

from __future__ import annotations

import threading
import time
import weakref

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host.host import Host
from os_vif_xenbridge.linux import netlink
from os_vif_xenbridge.xen import xenstore

LOG = logging.getLogger(__name__)

_SECONDS_TO_NOTICE_THE_END = 1.0
_PAUSE_AFTER_A_BUG = 60.0


def start(host: Host) -> None:
    """Follow the kernel's devices in a thread, until the host is dropped."""
    if not host.settings.is_remote:
        threading.Thread(
            target=_follow,
            args=(weakref.ref(host), netlink.Carriers()),
            name="xenbridge-announcer",
            daemon=True,
        ).start()


def _follow(reference: weakref.ref[Host], carriers: netlink.Carriers) -> None:
    announced: set[str] = set()
    with carriers:
        while reference():
            try:
                events = carriers.read(
                    Deadline.after(_SECONDS_TO_NOTICE_THE_END)
                )
                for device, has_carrier in events:
                    if not has_carrier:
                        announced.discard(device)
                    elif device not in announced and _announce(
                        reference(), device
                    ):
                        announced.add(device)
            except Exception:
                LOG.exception("Cannot announce the guests that arrive")
                time.sleep(_PAUSE_AFTER_A_BUG)


def _announce(host: Host | None, device: str) -> bool:
    """Return True if the device is a guest's, and has been announced."""
    if host is None or not xenstore.backend_path(device):
        return False
    try:
        if wiring := host.wiring_behind(device):
            host.announce(wiring)
    except exceptions.XenbridgeError as error:
        if not _is_unplugged(host, device):
            LOG.warning("Device %s was not announced: %s", device, error)
        return False
    return wiring is not None


def _is_unplugged(host: Host, device: str) -> bool:
    try:
        return host.wiring_behind(device) is None
    except exceptions.XenbridgeError:
        return False

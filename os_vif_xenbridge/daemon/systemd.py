# SPDX-License-Identifier: Apache-2.0
"""The notifications of sd_notify(3)."""

from __future__ import annotations

import contextlib
import os
import socket


def notify(message: str) -> None:
    """Send a message to systemd, if that has started this process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            contextlib.suppress(OSError),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
        ):
            name = "\0" + address[1:] if address[0] == "@" else address
            manager.sendto(message.encode(), socket.MSG_DONTWAIT, name)

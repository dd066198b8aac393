# SPDX-License-Identifier: Apache-2.0
"""Is the daemon running, and working?"""

from __future__ import annotations

from os_vif_xenbridge import sockets
from os_vif_xenbridge.host import DAEMON_SOCKET
from os_vif_xenbridge.install import units

REQUEST = b"status"

_SECONDS = 5


def status() -> tuple[str, str]:
    """Return a state, and its detail."""
    try:
        with sockets.connect_unix(str(DAEMON_SOCKET), _SECONDS) as daemon:
            daemon.recv(1)
            daemon.sendall(REQUEST + b"\n")
            with daemon.makefile(errors="replace") as reply:
                trouble = reply.readline()[1:].strip()
    except PermissionError:
        return "unknown", "only root can ask it"
    except TimeoutError:
        trouble = "it is stuck"
    except OSError:
        if units.is_installed():
            return "warning", "it is not running: run 'xenbridge install'"
        return "unused", "'xenbridge install' has not been run"
    if trouble:
        return "warning", f"{trouble}: run 'systemctl restart {units.SERVICE}'"
    return "ok", f"it answers on {DAEMON_SOCKET}"

# SPDX-License-Identifier: Apache-2.0
"""Is the daemon running?"""

from __future__ import annotations

import os
import pathlib

from os_vif_xenbridge import sockets
from os_vif_xenbridge.ops import units

SOCKET = pathlib.Path("/run/xenbridge/daemon.sock")

_SECONDS = 5


def status() -> tuple[str, str]:
    """Return a state, and its detail."""
    try:
        with sockets.connect_unix(str(SOCKET), _SECONDS) as daemon:
            daemon.recv(1)
    except PermissionError:
        return "unknown", "only root can ask it"
    except TimeoutError:
        return (
            "warning",
            f"it is stuck: run 'systemctl restart {units.SERVICE}'",
        )
    except OSError:
        if os.path.exists(f"/{units.SERVICE_FILE}"):
            return "warning", "it is not running: run 'xenbridge install'"
        return "unused", "'xenbridge install' has not been run"
    return "ok", f"it answers on {SOCKET}"

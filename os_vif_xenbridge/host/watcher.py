# SPDX-License-Identifier: Apache-2.0
"""Replace a patch link with a veth when it gets a limit or a mirror.

Neutron can set either at any time, and neither works on a patch port.
"""

from __future__ import annotations

import contextlib
import threading
import time
import weakref

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host.backoff import Backoff
from os_vif_xenbridge.host.host import Host

LOG = logging.getLogger(__name__)

_INTERVAL = 1.0


def start(host: Host) -> None:
    """Watch the host's uplinks in a thread, until the host is dropped."""
    if not host.settings.is_remote:
        threading.Thread(
            target=_watch,
            args=(weakref.ref(host),),
            name="xenbridge-watcher",
            daemon=True,
        ).start()


def _watch(reference: weakref.ref[Host]) -> None:
    backoff = Backoff()
    while True:
        time.sleep(_INTERVAL)
        if (host := reference()) is None:
            return
        try:
            for port_id in filter(backoff.allows, _waiting(host)):
                _plug_again(host, port_id)
        except Exception:
            LOG.exception("Cannot check the uplinks for limits and mirrors")
            time.sleep(60 * _INTERVAL)
        del host


def _waiting(host: Host) -> list[str]:
    # The connection logs an outage of OVSDB once.
    with contextlib.suppress(exceptions.XenbridgeError):
        return host.ports_to_plug_again()
    return []


def _plug_again(host: Host, port_id: str) -> None:
    try:
        with host.locked(port_id):
            if wiring := host.recorded(port_id):
                host.plug(wiring)
    except exceptions.XenbridgeError as error:
        LOG.warning(
            "The limit or mirror of port %s does not work: %s", port_id, error
        )

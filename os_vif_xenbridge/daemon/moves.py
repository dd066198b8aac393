# SPDX-License-Identifier: Apache-2.0
"""The thread that attends to migrations, where there are credentials."""

from __future__ import annotations

from collections.abc import Callable
import threading
import time

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.daemon.arrivals import Arrivals
from os_vif_xenbridge.daemon.departures import Departures
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug.arrival import Arrival
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.ops.neutron.view import NeutronView

LOG = logging.getLogger(__name__)

_PAUSE = 0.5
_PAUSE_AFTER_A_FAILURE = 5.0


class Moves:
    def __init__(
        self,
        host: Callable[[], Host],
        client: SharedClient,
        view: Callable[[], NeutronView],
    ) -> None:
        self._client = client
        self._view = view
        self._arrivals = Arrivals(host, client)
        self.departures = Departures(host, client)

    def start(self) -> None:
        threading.Thread(
            target=self._run, name="xenbridge-moves", daemon=True
        ).start()

    def attached(self, nic: Arrival, device: str) -> None:
        """Take note of a device that the hotplug script has attached."""
        # Nova moves its own ports.
        if device and not naming.is_guest_device_name(device):
            self.departures.watch(nic.key.port_id, device)
            self._arrivals.suspect(nic)

    def _run(self) -> None:
        logged = ""
        while True:
            time.sleep(_PAUSE)
            try:
                if self._client.has_credentials():
                    self._arrivals.follow_all()
                    self.departures.tidy(self._view())
            except Exception as error:
                if str(error) != logged:
                    is_bug = not isinstance(error, exceptions.XenbridgeError)
                    LOG.warning(
                        "Cannot tidy up after a guest that may have left: %s",
                        error,
                        exc_info=is_bug,
                    )
                logged = str(error)
                time.sleep(_PAUSE_AFTER_A_FAILURE)

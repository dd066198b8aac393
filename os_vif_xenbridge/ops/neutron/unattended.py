# SPDX-License-Identifier: Apache-2.0
"""Neutron for the daemon and the hotplug script, which have no flags."""

from __future__ import annotations

import threading

from os_vif_xenbridge.conf import files
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.ops.neutron import credentials
from os_vif_xenbridge.ops.neutron.client import Neutron


class SharedClient:
    """One client, and so one token, for all threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._client: Neutron | None = None

    def has_credentials(self) -> bool:
        return bool(self._settings.os_cloud) or credentials.may_exist()

    def get(self) -> Neutron:
        with self._lock:
            if self._client is None:
                self._client = Neutron(
                    credentials.chosen_cloud(None, self._settings.os_cloud),
                    files.host_name(),
                    self._settings.timeout,
                    or_only_cloud=True,
                )
            return self._client

    def reset(self) -> None:
        """Read the credentials again at the next use."""
        self._client = None

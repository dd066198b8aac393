# SPDX-License-Identifier: Apache-2.0
"""The connection to neutron, which is made when it is first needed."""

from __future__ import annotations

import threading

from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.neutron import credentials
from os_vif_xenbridge.neutron.client import Neutron


class Access:
    """One client, and so one token, for all threads.

    :param cloud: the entry of clouds.yaml that a flag names.
    :param or_only_cloud: with no cloud named, take clouds.yaml's only one.
    """

    def __init__(
        self,
        settings: Settings,
        cloud: str | None = None,
        or_only_cloud: bool = True,
    ) -> None:
        self._settings = settings
        self._cloud = credentials.chosen_cloud(cloud, settings.os_cloud)
        self._or_only_cloud = or_only_cloud
        self._lock = threading.Lock()
        self._client: Neutron | None = None

    def has_credentials(self) -> bool:
        return bool(self._cloud) or credentials.may_exist()

    def client(self) -> Neutron:
        with self._lock:
            if self._client is None:
                self._client = Neutron(
                    self._cloud,
                    self._settings.host_name,
                    self._settings.timeout,
                    self._or_only_cloud,
                )
            return self._client

    def reset(self) -> None:
        """Read the credentials again at the next use."""
        self._client = None

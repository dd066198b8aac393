# SPDX-License-Identifier: Apache-2.0
"""The connection to neutron, which is made when it is first needed."""

from __future__ import annotations

import dataclasses
import threading

from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.neutron import credentials
from os_vif_xenbridge.neutron.client import Neutron

_SECONDS_FOR_AN_ASIDE = 10


class Access:
    """One client, and so one token, for all threads.

    :param cloud: the entry of clouds.yaml that a flag names.
    """

    def __init__(self, settings: Settings, cloud: str | None = None) -> None:
        self._settings = settings
        self._cloud = credentials.chosen_cloud(cloud, settings.os_cloud)
        self._lock = threading.Lock()
        self._client: Neutron | None = None

    @classmethod
    def briefly(cls, settings: Settings, cloud: str | None) -> Access:
        """For a command whose main job does not need neutron."""
        seconds = min(settings.timeout, _SECONDS_FOR_AN_ASIDE)
        return cls(dataclasses.replace(settings, timeout=seconds), cloud)

    def has_credentials(self) -> bool:
        return bool(self._cloud) or credentials.may_exist()

    def client(self) -> Neutron:
        with self._lock:
            if self._client is None:
                self._client = Neutron(
                    self._cloud,
                    self._settings.host_name,
                    self._settings.timeout,
                )
            return self._client

    def reset(self) -> None:
        """Read the credentials again at the next use."""
        self._client = None

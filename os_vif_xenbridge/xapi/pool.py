# SPDX-License-Identifier: Apache-2.0
"""The XAPI back end. So far it only refuses."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib

from os_vif_xenbridge import backend, config, wiring
from os_vif_xenbridge.deadline import Deadline


class Pool:
    def __init__(self, settings: config.Settings) -> None:
        self.is_remote = not settings.xenapi_url.startswith("unix:")
        self._refusal = config.invalid("xenapi_url", "is not supported")

    def plug(
        self, nic: wiring.Wiring, deadline: Deadline, undo: list[backend.Undo]
    ) -> None:
        raise self._refusal

    def unplugging(
        self, port_id: str, instance_id: str | None, deadline: Deadline
    ) -> contextlib.AbstractContextManager[None]:
        """Detach the VIF, let the caller unwire, then drop the network."""
        raise self._refusal

    def compare(
        self, nics: Sequence[wiring.Wiring], deadline: Deadline
    ) -> dict[str, list[backend.Difference]]:
        raise self._refusal

    def marks(self, deadline: Deadline) -> dict[str, str]:
        raise self._refusal

    def close(self) -> None:
        """Log out."""

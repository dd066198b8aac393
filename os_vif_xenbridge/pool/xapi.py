# SPDX-License-Identifier: Apache-2.0
"""The pool's XAPI, through one member's link. It forwards each call."""

from __future__ import annotations

from typing import Any

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.pool import records, ssh
from os_vif_xenbridge.xapi.client import session, transport, writer

ignoring = session.ignoring

_SECONDS_FOR_A_REPLY = 60


class Xapi:
    """A login, and the records as of its last `follow`."""

    def __init__(self, link: ssh.Link, settings: Settings) -> None:
        self.address = link.address
        self.records = records.Records()
        self._api = session.Client(link.xapi(settings), transport.Transport)
        self._timeout = settings.timeout
        self._token = ""

    def call(self, method: str, *arguments: object) -> Any:
        deadline = Deadline.after(self._timeout)
        return self._api.call(deadline, method, *arguments)

    def set_key(self, table: str, ref: str, key: str, value: str) -> None:
        """Set one key of ``other_config``. An empty value removes it."""
        writer.set_key(self.call, table, ref, key, value)

    def follow(self, seconds: float = 0) -> set[records.NicKey]:
        """Wait for a change. The first call reads the whole pool."""
        reply = self._api.call(
            Deadline.after(seconds + _SECONDS_FOR_A_REPLY),
            *("event.from", records.CLASSES, self._token, float(seconds)),
        )
        changed = self.records.update(reply["events"])
        self._token = reply["token"]
        if not self.records.has_counts(reply["valid_ref_counts"]):
            raise exceptions.UnavailableError("XAPI has lost some events")
        return changed

    def require_pool(self, uuid: str) -> None:
        """A member that has been ejected is a pool of its own, with no VM."""
        if self.records.uuid != uuid:
            raise exceptions.ConflictError(
                f"{self.address} is not a member of pool {uuid}, which this "
                "machine runs"
            )

    def close(self) -> None:
        self._api.close()

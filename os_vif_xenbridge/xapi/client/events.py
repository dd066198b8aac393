# SPDX-License-Identifier: Apache-2.0
"""Follow the pool's networks, VIFs and VMs with ``event.from``."""

from __future__ import annotations

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import marks
from os_vif_xenbridge.xapi.client import session

_SECONDS_FOR_A_REPLY = 60


class Events:
    """After an error, make a new one."""

    def __init__(self, api: session.Client) -> None:
        self._api = api
        self._token = ""
        self._ports: dict[str, str] = {}
        """The port of each VIF on one of our networks, and of each network."""

    def changed_ports(self, seconds: float) -> set[str]:
        """Wait for a change. The first call returns every port of the pool."""
        reply = self._api.call(
            Deadline.after(seconds + _SECONDS_FOR_A_REPLY),
            *(
                "event.from",
                ["network", "vif", "vm"],
                self._token,
                float(seconds),
            ),
        )
        self._token = reply["token"]
        changed: set[str | None] = set()
        # In this order, each record's port is known when the next needs it.
        for event in sorted(reply["events"], key=lambda each: each["class"]):
            record, ref = event.get("snapshot") or {}, event["ref"]
            if event["class"] == "vm":
                changed.update(map(self._ports.get, record.get("VIFs", ())))
                continue
            changed.add(self._ports.pop(ref, None))
            mark = record.get("other_config", {}).get(marks.KEY)
            network = record.get("network", "")
            if port_id := marks.owner(mark) or self._ports.get(network):
                self._ports[ref] = port_id
                changed.add(port_id)
        return set(filter(None, changed))

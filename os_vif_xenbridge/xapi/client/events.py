# SPDX-License-Identifier: Apache-2.0
"""Follow the pool's VMs and VIFs with ``event.from``."""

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
        """The port of each VIF that has our mark, by the VIF's reference."""

    def changed_ports(self, seconds: float) -> set[str]:
        """Wait for a change. The first call returns every port of the pool."""
        reply = self._api.call(
            Deadline.after(seconds + _SECONDS_FOR_A_REPLY),
            *("event.from", ["vif", "vm"], self._token, float(seconds)),
        )
        self._token = reply["token"]
        changed, vifs_of_vms = set(), []
        for event in reply["events"]:
            record, ref = event.get("snapshot") or {}, event["ref"]
            vifs_of_vms += record.get("VIFs", ())
            if event["class"] == "vif":
                changed.add(self._ports.pop(ref, ""))
                mark = record.get("other_config", {}).get(marks.KEY)
                if port_id := marks.owner(mark):
                    self._ports[ref] = port_id
                    changed.add(port_id)
        changed.update(self._ports.get(ref, "") for ref in vifs_of_vms)
        return changed - {""}

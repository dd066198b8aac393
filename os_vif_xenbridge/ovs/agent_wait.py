# SPDX-License-Identifier: Apache-2.0
"""Wait, for a limited time, until neutron's OVS agent has wired an uplink."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ovs.datapath import Datapath
from os_vif_xenbridge.ovs.ovsdb import jobs
from os_vif_xenbridge.ovs.ovsdb.database import Database
from os_vif_xenbridge.ovs.plan import agent

MAX_ROUND_SECONDS = 10
"""How long to wait if the agent is stopped, or the port is disabled."""
_FIREWALL_SECONDS = 3
"""How long to allow after the tag, if the flows cannot be read."""


@dataclasses.dataclass(frozen=True)
class AgentWait:
    database: Database
    datapath: Datapath

    def for_tag(self, wiring: Wiring, deadline: Deadline) -> None:
        """Return when the agent can no longer tag a moved device."""
        is_done = functools.partial(agent.is_done_with_devices, wiring)
        with contextlib.suppress(exceptions.TimedOutError):
            self.database.run(jobs.Await(is_done), _share_of(deadline))

    def for_firewall(self, wiring: Wiring, deadline: Deadline) -> None:
        limit = _share_of(deadline)
        try:
            for _ in limit.polling():
                if self.has_firewall(wiring, limit):
                    return
        except exceptions.TimedOutError:
            return
        except exceptions.UnavailableError:
            time.sleep(min(_FIREWALL_SECONDS, limit.remaining()))

    def has_firewall(self, wiring: Wiring, deadline: Deadline) -> bool:
        tagged = jobs.Read(functools.partial(agent.tagged_ports, wiring))
        self.database.run(tagged, deadline)
        return bool(tagged.result) and all(
            self.datapath.is_filtered(port.bridge, port.name, deadline)
            for port in tagged.result
        )


def _share_of(deadline: Deadline) -> Deadline:
    """Leave the plug time to finish."""
    return Deadline.after(min(MAX_ROUND_SECONDS, deadline.remaining() / 2))

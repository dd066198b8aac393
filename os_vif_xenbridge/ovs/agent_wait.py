# SPDX-License-Identifier: Apache-2.0
"""Tell how far neutron has wired an uplink, and wait for more."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import snapshot
from os_vif_xenbridge.model.snapshot import Sender, Wired
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ovs import appctl
from os_vif_xenbridge.ovs.datapath import Datapath
from os_vif_xenbridge.ovs.ovsdb import jobs
from os_vif_xenbridge.ovs.ovsdb.database import Database
from os_vif_xenbridge.ovs.plan import agent

_MAX_PAUSE = 0.1


@dataclasses.dataclass(frozen=True)
class AgentWait:
    database: Database
    datapath: Datapath

    def wired(self, wiring: Wiring, deadline: Deadline) -> Wired:
        job = jobs.Read(functools.partial(agent.ports_to_filter, wiring))
        self.database.run(job, deadline)
        if (ports := job.result) is None:
            return Wired.UNTAGGED
        try:
            is_filtered = all(
                self.datapath.is_filtered(port.bridge, port.name, deadline)
                for port in ports
            ) and (not ports or self._passes_dhcp(wiring, deadline))
        except appctl.NoSocketError:
            return Wired.FLOWS_UNSEEN
        return Wired.FILTERED if is_filtered else Wired.TAGGED

    def until(self, wanted: Wired, wiring: Wiring, deadline: Deadline) -> None:
        found = Wired.UNTAGGED
        for _ in deadline.polling(_MAX_PAUSE):
            # The agent may be replacing the port or its bridge just now.
            with contextlib.suppress(exceptions.UnavailableError):
                found = self.wired(wiring, deadline)
            if found >= wanted:
                return
            if found is Wired.FLOWS_UNSEEN:
                time.sleep(
                    min(snapshot.FIREWALL_SECONDS, deadline.remaining())
                )
                return
        lack = "VLAN" if found is Wired.UNTAGGED else "firewall"
        raise exceptions.TimedOutError(
            f"port {wiring.port_id} is plugged, but neutron has given it no "
            f"{lack} in time: see that its agent runs on this host"
        )

    def _passes_dhcp(self, wiring: Wiring, deadline: Deadline) -> bool:
        """The flow that drops all of a disabled port looks like a firewall."""
        if wiring.is_trunk:
            return True  # Its trace can loop back through a subport.
        bridge, sender = wiring.integration_bridge, Sender(wiring.mac)
        trace = self.datapath.trace(bridge, wiring.uplink, sender, deadline)
        return trace.is_forwarded

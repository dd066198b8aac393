# SPDX-License-Identifier: Apache-2.0
"""What the integration bridge does with a guest's frames."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge.health.why import steps
from os_vif_xenbridge.health.why.steps import BROKEN, OK, UNKNOWN, StepResult
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.snapshot import HostSnapshot, Sender, Uplink
from os_vif_xenbridge.model.wiring import DEAD_VLAN
from os_vif_xenbridge.reconcile.findings import host as host_findings

_MAX_SENDERS = 8
# OVN's logical pipeline begins at table 8, with two stages for port security.
_PAST_PORT_SECURITY = 10


@dataclasses.dataclass(frozen=True)
class Switch:
    host: Host
    snapshot: HostSnapshot
    port_id: str
    mac: str
    bridge: str
    uplink: Uplink | None
    """The port of `bridge` on which the guest's frames arrive."""
    asks_neutron: bool

    @property
    def _manager(self) -> Manager:
        return self.snapshot.manager or Manager.AGENT

    def vswitchd(self) -> StepResult:
        if difference := host_findings.vswitchd_fault(self.snapshot):
            return BROKEN, str(difference)
        return OK, "it is running"

    def tag(self) -> StepResult:
        uplink = self.uplink
        if uplink is None:
            return UNKNOWN, "Open vSwitch does not have it"
        if uplink.is_wired:
            vlan = f", on VLAN {uplink.vlan}" if uplink.vlan else ""
            return OK, f"{uplink.name} is on {self.bridge}{vlan}"
        if self._manager is Manager.OVN:
            return BROKEN, (
                f"ovn-controller has not bound {uplink.name}; see that it "
                "runs, and that the port is bound to this host"
            )
        place = "the dead VLAN" if uplink.vlan == DEAD_VLAN else "no VLAN"
        return BROKEN, (
            f"{uplink.name} is on {place}, so neutron has disabled the port "
            "or not wired it; see that its agent runs, and run 'openstack "
            f"port set --enable --host HOST {self.port_id}'"
        )

    def flows(self) -> StepResult:
        faults = host_findings.shared_bridge_faults(self.snapshot, self.bridge)
        if broken := steps.first_broken(faults):
            return broken
        if not (self.uplink and self.mac):
            return UNKNOWN, "nothing records the NIC's MAC address"
        frame = f"a DHCP request from {self.mac}"
        trace = self.host.trace(
            self.bridge, self.uplink.name, Sender(self.mac)
        )
        if trace.is_forwarded:
            return OK, f"{trace.bridge} accepts {frame}"
        if (
            self._manager is Manager.OVN
            and _PAST_PORT_SECURITY in trace.tables
        ):
            return OK, f"port security accepts {frame}; its groups do not"
        remedy = f"restart {self._manager.value}"
        if not self.asks_neutron:
            remedy = (
                f"run 'xenbridge why --from-neutron {self.port_id}', and if "
                f"that names no cause, {remedy}"
            )
        return BROKEN, (
            f"{trace.bridge} drops even {frame} ({trace.where}), so the port "
            "is disabled, port security has another MAC address for it, or "
            f"its flows are lost; {remedy}"
        )

    @property
    def has_other_hosts(self) -> bool:
        """Return True if the agent has said that the network has some."""
        return bool(
            self.uplink and self.uplink.network_type not in ("", "local")
        )

    def other_hosts(self) -> StepResult:
        """The agent may not restore these flows when ovs-vswitchd restarts."""
        uplink = self.uplink
        assert uplink
        network = f"VLAN {uplink.vlan} to its {uplink.network_type} network"
        bridges = [self.bridge]
        if uplink.network_type not in ("vlan", "flat"):
            # The agent's tunnel bridge can have any name.
            shared = self.snapshot.datapaths
            bridges = [name for name in shared if not name.startswith("xbr")]
        if self.host.reaches_other_hosts(bridges, uplink.vlan or 0):
            return OK, f"flows join {network}"
        return BROKEN, (
            f"no flows join {network}, so the guest reaches only this host; "
            "restart neutron's agent"
        )

    def port_security(self, bridge: str, devices: list[str]) -> StepResult:
        """Check the source addresses that the guest uses on `bridge`."""
        senders = self.host.senders(bridge, devices)[:_MAX_SENDERS]
        # A DHCP request always passes, so it shows nothing.
        senders = [each for each in senders if each != Sender(self.mac)]
        if not (senders and self.uplink):
            return UNKNOWN, (
                "the guest has sent no IPv4 or ARP in the last 10 s; have it "
                "ping, and ask again"
            )
        passed: list[str] = []
        dropped: list[str] = []
        for sender in senders:
            trace = self.host.trace(self.bridge, self.uplink.name, sender)
            (passed if trace.is_forwarded else dropped).append(str(sender))
        if passed:
            others = f", but not as {', '.join(dropped)}" if dropped else ""
            return OK, f"the guest may send as {', '.join(passed)}{others}"
        return BROKEN, (
            f"port security drops the guest's frames, which it sends as "
            f"{', '.join(dropped)}; give the guest the port's addresses, or "
            f"run 'openstack port set --allowed-address ip-address=IP,"
            f"mac-address=MAC {self.port_id}'"
        )

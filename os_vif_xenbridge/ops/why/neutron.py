# SPDX-License-Identifier: Apache-2.0
"""Compare a NIC with what neutron has for its port."""

from __future__ import annotations

import dataclasses
import functools

from os_vif_xenbridge.neutron import Neutron, Port
from os_vif_xenbridge.ops.why.steps import BROKEN, OK, UNKNOWN, Verdict


@dataclasses.dataclass(frozen=True)
class Comparison:
    neutron: Neutron
    port_id: str | None
    mac: str

    @functools.cached_property
    def _port(self) -> Port | None:
        return self.neutron.port(self.port_id) if self.port_id else None

    def binding(self) -> Verdict:
        if self.port_id is None:
            return UNKNOWN, "no single port of this host has its MAC address"
        if self._port is None:
            return BROKEN, (
                f"neutron has no port {self.port_id}; make a new one, and run "
                "'xenbridge plug --from-neutron' for it"
            )
        if fault := self._fault(self._port, self.neutron.host):
            return BROKEN, fault
        return OK, f"the port is enabled, and bound to {self._port.host}"

    def status(self) -> Verdict:
        if self._port is None:
            return UNKNOWN, "its port is not known"
        if self._port.status == "ACTIVE":
            return OK, "the port is ACTIVE"
        return BROKEN, (
            f"the port is {self._port.status}; see that neutron's agents run, "
            f"with 'openstack network agent list --host {self._port.host}'"
        )

    def _fault(self, port: Port, host: str) -> str:
        def run(flags: str) -> str:
            return f"run 'openstack port set {flags} {port.id}'"

        if port.host != host:
            return (
                f"the port is bound to {port.host or 'no host'}, not {host}; "
                + run(f"--host {host}")
            )
        if port.vif_type == "binding_failed":
            return (
                "neutron could not bind the port; see that its agent runs on "
                f"{host}, and " + run(f"--host {host}")
            )
        if not port.is_enabled:
            return "the port is administratively down; " + run("--enable")
        if self.mac and port.mac != self.mac:
            return (
                f"the port has MAC address {port.mac}, but is wired here with "
                f"{self.mac}; give the guest the port's, and run 'xenbridge "
                f"plug --from-neutron --port {port.id}'"
            )
        return ""

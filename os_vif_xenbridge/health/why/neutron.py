# SPDX-License-Identifier: Apache-2.0
"""Compare a NIC with what neutron has for its port."""

from __future__ import annotations

import dataclasses
import functools

from os_vif_xenbridge.health.why.steps import BROKEN, OK, UNKNOWN, StepResult
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.neutron.bindings import OWNER
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.reconcile import kinds


@dataclasses.dataclass(frozen=True)
class Comparison:
    neutron: Neutron
    port_id: str | None
    mac: str
    kind: Kind | None
    """None if the NIC is not behind an interim bridge."""

    @functools.cached_property
    def _port(self) -> NeutronPort | None:
        return self.neutron.port(self.port_id) if self.port_id else None

    def binding(self) -> StepResult:
        if self.port_id is None:
            return UNKNOWN, "no single port of this host has its MAC address"
        if self._port is None:
            return BROKEN, (
                f"neutron has no port {self.port_id}; make a new one, and run "
                "'xenbridge plug --from-neutron' for it"
            )
        if fault := self._fault(self._port, self.neutron.host):
            return BROKEN, fault
        detail = f"the port is enabled, and bound to {self._port.host}"
        if not self._port.device_owner:
            detail += (
                "; with no device_owner, DHCP or routing may fail: "
                + self._plug_again(self._port)
            )
        return OK, detail

    def status(self) -> StepResult:
        if self._port is None:
            return UNKNOWN, "its port is not known"
        if self._port.status == "ACTIVE":
            return OK, "the port is ACTIVE"
        return BROKEN, (
            f"the port is {self._port.status}; see that neutron's agents run, "
            f"with 'openstack network agent list --host {self._port.host}'"
        )

    def _fault(self, port: NeutronPort, host: str) -> str:
        def run(flags: str) -> str:
            return f"run 'openstack port set {flags} {port.id}'"

        if port.host != host:
            owner = "" if port.device_owner else f" --device-owner {OWNER}"
            return (
                f"the port is bound to {port.host or 'no host'}, not {host}; "
                + f"if no guest uses it on {port.host}, " * bool(port.host)
                + run(f"--host {host}{owner}")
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
                f"{self.mac}; give the guest the port's, and "
                + self._plug_again(port)
            )
        return self._wrong_kind(port)

    def _wrong_kind(self, port: NeutronPort) -> str:
        if self.kind is None or not port.can_be_wired:
            return ""
        wanted = kinds.binding_evidence(port).kind
        if self.kind.serves_as(wanted):
            return ""
        return (
            f"neutron has bound the port as {wanted.value}, but it is plugged "
            f"as {self.kind.value}, where its security groups do nothing; "
            + self._plug_again(port)
        )

    @staticmethod
    def _plug_again(port: NeutronPort) -> str:
        return f"run 'xenbridge plug --from-neutron --port {port.id}'"

# SPDX-License-Identifier: Apache-2.0
"""Read the proof that neutron filters a port, and set the port's gate."""

from __future__ import annotations

from collections.abc import Collection
import contextlib
import dataclasses
import functools
import pathlib

from os_vif_xenbridge import backend, sockets
from os_vif_xenbridge.backend import Call
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux.backend import LinuxBackend
from os_vif_xenbridge.model import proof
from os_vif_xenbridge.model.proof import KernelEvidence, Proof
from os_vif_xenbridge.model.wiring import OPEN, SHUT, Gate, Kind, Wiring
from os_vif_xenbridge.ovs.backend import OvsBackend

DAEMON_SOCKET = pathlib.Path("/run/xenbridge/daemon.sock")

_MAX_PAUSE = 0.1


def has_daemon() -> bool:
    """Return True if a daemon runs here, which opens each gate on proof."""
    with contextlib.suppress(OSError):
        sockets.connect_unix(str(DAEMON_SOCKET), 1).close()
        return True
    return False


@dataclasses.dataclass(frozen=True)
class Gates:
    ovs: OvsBackend
    linux: LinuxBackend | None

    def proofs(
        self, wirings: Collection[Wiring], deadline: Deadline
    ) -> dict[str, Proof]:
        """Return them by port id. The ports share each slow read."""
        may_start_helper = any(each.needs_helper for each in wirings)

        @functools.cache
        def kernel(has_ovs: bool = True) -> KernelEvidence:
            if self.linux is None:
                return KernelEvidence()
            return self.linux.evidence(has_ovs, may_start_helper, deadline)

        on_ovs = [each for each in wirings if each.needs_ovs]
        switch = self.ovs.evidence(on_ovs, deadline) if on_ovs else {}

        def prove(wiring: Wiring) -> Proof:
            if not wiring.needs_ovs:
                return proof.of_linux_bridge_port(wiring, kernel(False))
            evidence = switch[wiring]
            if self.linux and evidence.manager and wiring.kind is Kind.HYBRID:
                evidence = dataclasses.replace(
                    evidence,
                    gate=self.linux.gate(wiring.port_id),
                    has_guest=self.linux.has_devices(wiring),
                )
            return proof.of_ovs_port(wiring, evidence, kernel)

        return {each.port_id: prove(each) for each in wirings}

    def proof(self, wiring: Wiring, deadline: Deadline) -> Proof:
        return self.proofs([wiring], deadline)[wiring.port_id]

    def for_plug(self, wiring: Wiring, deadline: Deadline) -> Gate:
        """Return the gate that is right once a port has this wiring."""
        found = self.proof(wiring, deadline)
        may_be_outdated = found.is_on_uplink and found.gate != SHUT
        if may_be_outdated and self.ovs.renews_uplink(wiring, deadline):
            return SHUT
        return found.gate

    def set(self, wiring: Wiring, gate: Gate, call: Call) -> None:
        if self.linux and wiring.kind is not Kind.OVS:
            self.linux.set_gate(gate, call)
        else:
            self.ovs.set_gate(gate, call)

    def open_on_proof(self, wiring: Wiring, call: Call) -> None:
        """Wait for the proof. If it does not come, the gate stays shut."""
        for _ in call.deadline.polling(_MAX_PAUSE):
            # The last look must not fail for lack of time.
            late = call.until(call.deadline.with_time_to_undo())
            found = self.proof(wiring, late.deadline)
            self.set(wiring, found.gate, late)
            if found.gate == OPEN:
                return
        remedy = "start the daemon, or try again when neutron filters the port"
        if has_daemon():
            remedy = "the daemon connects it when neutron filters the port"
        raise backend.GateShutError(
            f"port {wiring.port_id}: its guest has no network, since "
            f"{found.lack}; {remedy}"
        )

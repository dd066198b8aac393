# SPDX-License-Identifier: Apache-2.0
"""What the running ovs-vswitchd does, which OVSDB does not show."""

from __future__ import annotations

from collections.abc import Collection

from os_vif_xenbridge import exceptions, openflow
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import rarp
from os_vif_xenbridge.model.snapshot import Sender, Trace
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ovs import appctl, flows


class Datapath:
    """Asks ovs-vswitchd. Raises `UnavailableError` if that fails."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def without_flows(
        self, interim: Collection[str], shared: Collection[str], by: Deadline
    ) -> set[str]:
        """Return those of the bridges that have lost their flows."""
        bridges = [*interim, *shared]
        requests = [("version",), *(("bridge/dump-flows", b) for b in bridges)]
        _, *dumps = appctl.ask(self._settings, requests, by)
        return {
            bridge
            for bridge, dump in zip(bridges, dumps, strict=True)
            if dump is not None
            and not (flows.has_any if bridge in shared else flows.switches)(
                dump
            )
        }

    def trace(
        self, bridge: str, port: str, sender: Sender, by: Deadline
    ) -> Trace:
        frame = flows.frame(port, sender)
        trace = self._ask(by, "ofproto/trace", bridge, frame)
        return flows.parse_trace(bridge, trace, is_dhcp=not sender.address)

    def is_filtered(self, bridge: str, port: str, by: Deadline) -> bool:
        """Return True if neutron's agent has given a port its firewall."""
        frame = flows.frame(port, flows.FORGER)
        trace = self._ask(by, "ofproto/trace", bridge, frame)
        return flows.meets_firewall(bridge, trace)

    def senders(
        self, bridge: str, ports: Collection[str], by: Deadline
    ) -> list[Sender]:
        dump = self._ask(by, "dpif/dump-flows", "-m", "--names", bridge)
        return flows.senders(dump, ports)

    def announce(self, wiring: Wiring, ofport: int, by: Deadline) -> None:
        """Send a RARP. Raise PermissionError if the socket is only root's."""
        bridge, frame = wiring.interim_bridge, rarp.frame(wiring.mac)
        directory = appctl.run_directory(self._settings)
        try:
            if directory is None:
                raise FileNotFoundError("ovs-vswitchd is on another machine")
            openflow.send(directory, bridge, ofport, frame, by.remaining())
        except PermissionError:
            raise
        except OSError as error:
            raise exceptions.UnavailableError(
                f"port {wiring.port_id}: bridge {bridge} did not send a RARP: "
                f"{error}"
            ) from None

    def _ask(self, by: Deadline, *request: str) -> str:
        (reply,) = appctl.ask(self._settings, [request], by)
        if reply is None:
            raise exceptions.UnavailableError(
                f"ovs-vswitchd refused {' '.join(request)}"
            )
        return reply

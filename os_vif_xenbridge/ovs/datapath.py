# SPDX-License-Identifier: Apache-2.0
"""What the running ovs-vswitchd does, which OVSDB does not show."""

from __future__ import annotations

from collections.abc import Collection, Sequence
import pathlib
import socket
import subprocess

from os_vif_xenbridge import appctl, exceptions, openflow
from os_vif_xenbridge.conf import stock_ovs
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import rarp
from os_vif_xenbridge.model.snapshot import Sender, Trace
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ovs import flows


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
        _, *dumps = self.ask(requests, by)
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

    def reaches_other_hosts(
        self, bridges: Collection[str], vlan: int, by: Deadline
    ) -> bool:
        dumps = self.ask([("bridge/dump-flows", b) for b in bridges], by)
        return flows.reaches_other_hosts(filter(None, dumps), vlan)

    def senders(
        self, bridge: str, ports: Collection[str], by: Deadline
    ) -> list[Sender]:
        dump = self._ask(by, "dpif/dump-flows", "-m", "--names", bridge)
        return flows.senders(dump, ports)

    def announce(
        self,
        wiring: Wiring,
        source: rarp.Source,
        ofport: int,
        by: Deadline,
    ) -> None:
        """Send a RARP. Raise PermissionError if the socket is only root's."""
        bridge, frame = wiring.interim_bridge, rarp.frame(*source)
        try:
            openflow.send(
                self._directory(), bridge, ofport, frame, by.remaining()
            )
        except PermissionError:
            raise
        except (OSError, appctl.NoSocketError) as error:
            raise exceptions.UnavailableError(
                f"port {wiring.port_id}: bridge {bridge} did not send a RARP: "
                f"{error}"
            ) from None

    def set_flows(
        self, bridge: str, cookie: str, wanted: Sequence[str], by: Deadline
    ) -> None:
        """Add flows that have a cookie. With none, delete all that have it."""
        lines = [f"add {f}" for f in wanted] or [f"delete cookie={cookie}/-1"]
        switch = f"unix:{self._directory()}/{bridge}.mgmt"
        try:
            subprocess.run(
                ["ovs-ofctl", "-O", "OpenFlow13", "add-flows", switch, "-"],
                input="\n".join(lines),
                capture_output=True,
                text=True,
                timeout=by.remaining(),
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            cause = " ".join(
                f"{getattr(error, 'stderr', '') or error}".split()
            )
            raise exceptions.UnavailableError(
                f"cannot change the flows of {bridge}: {cause}"
            ) from None

    def ask(
        self, requests: Sequence[appctl.AppctlCommand], by: Deadline
    ) -> list[str | None]:
        return appctl.ask(self._directory(), requests, by)

    def connect(self, by: Deadline) -> socket.socket:
        """Return a connection that ends when ovs-vswitchd does."""
        return appctl.connect(self._directory(), by)

    def _directory(self) -> pathlib.Path:
        """Return where ovs-vswitchd has its sockets."""
        scheme, _, address = self._settings.ovsdb_connection.partition(":")
        if self._settings.is_remote and not self._settings.is_member:
            raise appctl.NoSocketError("the hypervisor is remote")
        if scheme == "unix":
            return pathlib.Path(address).parent
        if not address.startswith(("127.", "localhost:", "[::1]")):
            raise appctl.NoSocketError("ovs-vswitchd is on another machine")
        return stock_ovs.socket().parent

    def _ask(self, by: Deadline, *request: str) -> str:
        (reply,) = self.ask([request], by)
        if reply is None:
            raise exceptions.UnavailableError(
                f"ovs-vswitchd refused {' '.join(request)}"
            )
        return reply

# SPDX-License-Identifier: Apache-2.0
"""A private ovsdb-server and ovs-vswitchd that pass real frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import json
import os
import pathlib
import shutil
import signal
import subprocess
import tempfile
import time
from typing import Any

from os_vif_xenbridge.model import wiring
from os_vif_xenbridge.testing import commands, namespaces, sandbox


class Daemon:
    """A child process that a test can stop, start again and freeze."""

    def __init__(
        self,
        command: Sequence[str],
        directory: pathlib.Path,
        namespace: namespaces.Namespace | None = None,
    ) -> None:
        self.name = command[0]
        self._command = command
        self._directory = directory
        self._namespace = namespace
        self._control = directory / f"{self.name}.ctl"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._control.unlink(missing_ok=True)
        homes = ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR")
        with namespaces.entered(self._namespace):
            self._process = subprocess.Popen(
                [
                    commands.locate(self.name),
                    *self._command[1:],
                    f"--unixctl={self._control}",
                    "-vconsole:off",
                    "-vsyslog:off",
                    "--log-file",
                ],
                env=os.environ | dict.fromkeys(homes, str(self._directory)),
            )
        commands.wait_until(self._control.exists, f"{self.name} to start")

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise commands.RigError(f"{self.name} is not running")
        return self._process.pid

    @contextlib.contextmanager
    def dead(self) -> Iterator[None]:
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def appctl(self, *arguments: object) -> str:
        return commands.run("ovs-appctl", "-t", self._control, *arguments)


class OpenVSwitch:
    """Open vSwitch on the userspace datapath, which needs no module.

    :param server_options: further options for ovsdb-server, such as a
        ``--remote``.
    :param namespace: where it runs, if it plays a second host. Its unix
        socket, `connection`, can be reached from anywhere.
    """

    def __init__(
        self,
        server_options: Sequence[str] = (),
        namespace: namespaces.Namespace | None = None,
    ) -> None:
        sandbox.require_inside()
        self.namespace = namespace
        self.directory = pathlib.Path(tempfile.mkdtemp(prefix="ovs-"))
        self.connection = f"unix:{self.directory}/db.sock"
        self._database = self.directory / "conf.db"
        server = ["ovsdb-server", str(self._database)]
        server += [f"--remote=p{self.connection}", *server_options]
        vswitchd = ["ovs-vswitchd", self.connection, "--disable-system"]
        self.server = Daemon(server, self.directory, namespace)
        self.vswitchd = Daemon(vswitchd, self.directory, namespace)

    def __enter__(self) -> OpenVSwitch:
        commands.run("ovsdb-tool", "create", self._database)
        self.server.start()
        self.vsctl("--no-wait", "init")
        self.vswitchd.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.vswitchd.kill()
        self.server.kill()
        shutil.rmtree(self.directory)

    def vsctl(self, *arguments: object) -> str:
        return commands.run(
            "ovs-vsctl", f"--db={self.connection}", "--retry", *arguments
        )

    def ofctl(self, verb: str, bridge: str, *arguments: object) -> str:
        socket = f"unix:{self.directory}/{bridge}.mgmt"
        return commands.run("ovs-ofctl", verb, socket, *arguments)

    def add_bridge(self, name: str) -> None:
        self.vsctl(
            "add-br", name, "--", "set", "Bridge", name, "datapath_type=netdev"
        )

    def add_integration_bridge(self, name: str = "br-int") -> None:
        """Add a bridge that drops the dead VLAN, as neutron's does."""
        self.add_bridge(name)
        self.drop_dead_vlan(name)

    def drop_dead_vlan(self, bridge: str = "br-int") -> None:
        flow = f"priority=65535,dl_vlan={wiring.DEAD_VLAN},actions=drop"
        self.ofctl("add-flow", bridge, flow)

    def fail_secure(self, bridge: str = "br-int") -> None:
        """Set the fail mode that neutron's agent does, and keep switching."""
        self.vsctl("set-fail-mode", bridge, "secure")
        self.ofctl("add-flow", bridge, "priority=0,actions=normal")
        self.drop_dead_vlan(bridge)

    def carriers(self, port_id: str) -> list[str]:
        """Return the interfaces that neutron would take for a port."""
        where = f"external_ids:iface-id={port_id}"
        found = self.vsctl(
            "--bare", "--columns=name", "find", "Interface", where
        )
        return sorted(found.split())

    def tag(self, port: str, vlan: int) -> None:
        """Put a port on a VLAN, as neutron's agent does."""
        self.vsctl(
            *("set", "Port", port, f"tag={vlan}"),
            *("--", "clear", "Port", port, "vlan_mode", "trunks"),
        )
        self.settle()

    def bind(self, port_id: str, vlan: int) -> None:
        """Tag the one interface that carries a port's id."""
        (carrier,) = self.carriers(port_id)
        self.tag(carrier, vlan)

    def await_vswitchd(self) -> None:
        """Wait until ovs-vswitchd is connected and has caught up."""
        nudge = f"external_ids:nudge={time.monotonic_ns()}"
        self.vsctl("set", "Open_vSwitch", ".", nudge)

    def settle(self) -> None:
        """Drop the datapath's cached flows, which lag behind a change."""
        self.vswitchd.appctl("revalidator/purge")

    def bridges(self) -> list[str]:
        return self.vsctl("list-br").split()

    def ports(self, bridge: str) -> list[str]:
        return self.vsctl("list-ports", bridge).split()

    def rows(self, table: str) -> list[dict[str, Any]]:
        """Return a table; an empty or many-valued set is a list."""
        listing = json.loads(self.vsctl("--format=json", "list", table))
        return [
            dict(zip(listing["headings"], map(_plain, row), strict=True))
            for row in listing["data"]
        ]

    def row(self, table: str, name: str) -> dict[str, Any]:
        (found,) = (row for row in self.rows(table) if row["name"] == name)
        return found

    def configuration(self) -> dict[str, dict[str, Any]]:
        """Return every row by UUID, without ovs-vswitchd's status columns."""
        return {
            row["_uuid"]: {k: v for k, v in row.items() if k not in _REPORTED}
            for table in ("Bridge", "Port", "Interface", "QoS")
            for row in self.rows(table)
        }

    def reconfigurations(self) -> int:
        """Count the transactions that asked ovs-vswitchd to act."""
        return int(self.vsctl("get", "Open_vSwitch", ".", "next_cfg"))


_REPORTED = frozenset(
    [
        "admin_state",
        "bfd_status",
        "cfm_fault_status",
        "datapath_id",
        "duplex",
        "error",
        "ifindex",
        "link_resets",
        "link_speed",
        "link_state",
        "mac_in_use",
        "mtu",
        "rstp_statistics",
        "rstp_status",
        "statistics",
        "status",
    ]
)


def _plain(value: Any) -> Any:
    match value:
        case ["set", members]:
            return [_plain(member) for member in members]
        case ["map", pairs]:
            return {key: _plain(member) for key, member in pairs}
        case ["uuid", text]:
            return text
    return value

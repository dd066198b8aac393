# SPDX-License-Identifier: Apache-2.0
"""OVN on one host, set up through its northbound database as neutron does."""

import contextlib

from os_vif_xenbridge.testing import commands, guests, ports
from tests.support import services, traffic, uplinks

_ACLS = [
    ("from-lport", 1001, "inport == @secured && ip", "drop"),
    ("to-lport", 1001, "outport == @secured && ip", "drop"),
    ("from-lport", 1002, "inport == @secured && ip4", "allow-related"),
    ("to-lport", 1002, "outport == @secured && icmp4", "allow-related"),
    *(
        (
            "to-lport",
            1002,
            f"outport == @secured && {protocol}.dst == {traffic.OPEN_PORT}",
            "allow-related",
        )
        for protocol in ("tcp", "udp")
    ),
]


class Ovn:
    def __init__(self, ovs, directory):
        self._ovs = ovs
        self._directory = directory
        self._north = f"unix:{directory}/nb.sock"
        self._south = f"unix:{directory}/sb.sock"
        self._secured = []
        self.controller = self._service("ovn-controller", ovs.connection)

    def enrol(self, ovs, name, tunnel_address):
        """Tell a host's ovn-controller who it is, and where OVN is."""
        ovs.vsctl(
            *("set", "Open_vSwitch", ".", f"external_ids:system-id={name}"),
            f"external_ids:ovn-remote={self._south}",
            "external_ids:ovn-encap-type=geneve",
            f"external_ids:ovn-encap-ip={tunnel_address}",
            "external_ids:ovn-bridge-datapath-type=netdev",
        )

    @contextlib.contextmanager
    def running(self):
        self.enrol(self._ovs, "dom0", "127.0.0.1")
        northd = self._service(
            "ovn-northd",
            f"--ovnnb-db={self._north}",
            f"--ovnsb-db={self._south}",
        )
        with self._database("nb"), self._database("sb"), northd:
            self.nbctl("pg-add", "secured")
            for acl in _ACLS:
                self.nbctl("acl-add", "secured", *acl)
            with self.controller:
                self.controller.wait_for(
                    lambda: "br-int" in self._ovs.bridges()
                )
                yield self

    def nbctl(self, *arguments):
        return commands.run("ovn-nbctl", f"--db={self._north}", *arguments)

    def add_port(self, switch, number, parent=(), secured=True):
        """Add a logical port, and return it as nova would plug it.

        :param parent: for a trunk's subport, the parent's id and the VLAN.
        """
        port = ports.port(number, datapath_type="netdev")
        port.address = f"192.0.2.{number}"
        addresses = f"{port.mac} {port.address}"
        self.nbctl(
            *("--may-exist", "ls-add", switch),
            *("--", "lsp-add", switch, port.id, *parent),
            *("--", "lsp-set-addresses", port.id, addresses),
        )
        if secured:
            self._secured.append(port.id)
            self.nbctl("lsp-set-port-security", port.id, addresses)
            self.nbctl("pg-set-ports", "secured", *self._secured)
        return port

    def add_peer(self, switch, number):
        """Add an ordinary, unfiltered machine to a logical switch."""
        port = self.add_port(switch, number, secured=False)
        peer = guests.Device(f"peer{number}", port.mac, port.address)
        peer.attach(self._ovs, "br-int", {"iface-id": port.id})
        self.await_up(port)
        return peer

    def start_guest(self, port, domid=1):
        return guests.start(self._ovs, port, domid, port.address)

    def boot(self, port):
        port.plug()
        self.await_up(port)
        uplinks.await_gate(self._ovs, port, is_open=True)
        return self.start_guest(port)

    def is_up(self, port):
        """Return True if neutron would report the port as ACTIVE."""
        return self.nbctl("lsp-get-up", port.id) == "up"

    def await_up(self, port):
        commands.wait_until(lambda: self.is_up(port), f"{port.id} to be up")
        self.sync()

    def sync(self):
        """Return once ovn-controller has installed the flows it now owes."""
        self.nbctl("--wait=hv", "sync")
        self._ovs.settle()

    @contextlib.contextmanager
    def _database(self, name):
        file, socket = (self._directory / name, f"{name}.sock")
        schema = f"/usr/share/ovn/ovn-{name}.ovsschema"
        commands.run("ovsdb-tool", "create", file, schema)
        remote = f"--remote=punix:{self._directory / socket}"
        with self._service("ovsdb-server", file, remote) as server:
            server.wait_for((self._directory / socket).exists)
            yield

    def _service(self, program, *arguments):
        return services.Service(
            program,
            self._directory,
            [program, "-vsyslog:off", *arguments],
            OVS_RUNDIR=self._ovs.directory,
            OVN_RUNDIR=self._directory,
        )

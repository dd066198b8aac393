# SPDX-License-Identifier: Apache-2.0
"""A stand-in guest on neutron's ports, and what it hears while it moves."""

import contextlib
import itertools
import json
import os
import pathlib
import socket
import uuid

from os_vif_xenbridge.model import rarp
from os_vif_xenbridge.testing import commands, guests
from tests.neutron import tenants
from tests.neutron.migration.toolstack import LOCAL
from tests.support import traffic

_numbers = itertools.count(1)


def bound_port(net, host, **fields):
    fields = {"binding:host_id": host.name, **fields}
    return net.unbound_port(device_owner="compute:xen", **fields)


class Guest:
    """It says nothing when it resumes, like a guest without PV drivers."""

    def __init__(self, ports, name=None, toolstack="xl"):
        self.name = name or f"web{next(_numbers)}"
        self.uuid = str(uuid.uuid4())
        self.ports = ports
        self.port = ports[0]
        self.address = self.port.address
        self.device = guests.Device("back0", self.port.mac, self.address)
        inside = self.device.guest
        commands.run("ip", "link", "set", "back0", "netns", inside.name)
        inside.run("ip", "link", "set", "eth0", "down")
        for number, port in enumerate(ports[1:], 1):
            inside.run(
                *("ip", "link", "add", f"back{number}", "type", "veth"),
                *("peer", "name", f"eth{number}", "address", port.mac),
            )
        self._namespace = os.open(f"/run/netns/{inside.name}", os.O_RDONLY)
        self.config = {
            "name": self.name,
            "uuid": self.uuid,
            "toolstack": toolstack,
            # The hosts have another /run.
            "namespace": f"/proc/{os.getpid()}/fd/{self._namespace}",
            "nics": [
                {"mac": port.mac, "bridge": port.id, "script": "vif-xenbridge"}
                for port in ports
            ],
        }

    def start(self, host):
        host.run("xl", "create", json.dumps(self.config))
        tenants.await_status("ACTIVE", *self.ports)

    def try_to_start(self, host):
        """Return why it was refused, or ""."""
        done = host.attempt("xl", "create", json.dumps(self.config))
        return done.stderr if done.returncode else ""

    def autostart(self, host):
        if self.config["toolstack"] == "virsh":
            host.run("virsh", "--connect", LOCAL, "autostart", self.name)
            return
        nics = [
            ",".join(map("=".join, nic.items())) for nic in self.config["nics"]
        ]
        file = pathlib.Path(f"/etc/xen/{self.name}.cfg")
        (host.root / file.relative_to("/")).write_text(
            f"name = {self.name!r}\nvif = {nics}\n# {json.dumps(self.config)}"
        )
        host.run("mkdir", "-p", "/etc/xen/auto")
        host.run("ln", "-s", file, "/etc/xen/auto")

    def migrate_plainly(self, source, target, *options):
        """Return why it failed, or ""."""
        words = ["xl", "migrate", *options, self.name, target.name]
        if self.config["toolstack"] == "virsh":
            words = ["virsh", "--connect", LOCAL, "migrate", "--live"]
            words += [*options, self.name, f"xen+ssh://{target.name}/system"]
        done = source.attempt(*words)
        return done.stderr if done.returncode else ""

    def close(self):
        os.close(self._namespace)

    def socket(self, kind):
        with self.device.guest.entered():
            return socket.socket(socket.AF_INET, kind)


@contextlib.contextmanager
def stock_device(host, port):
    """Yield a device that is directly on a host's br-int, as under KVM."""
    device = guests.Device(
        f"near{next(_numbers)}", port.mac, port.address, host=host.namespace
    )
    device.attach(host.ovs, "br-int", {"iface-id": port.id})
    try:
        yield device
    finally:
        host.ovs.vsctl("del-port", device.name)
        device.vanish()


@contextlib.contextmanager
def neighbour(net, host):
    """Yield an ordinary machine of the network, on one of the hosts."""
    port = bound_port(net, host)
    with stock_device(host, port) as device:
        tenants.await_status("ACTIVE", port)
        yield device


@contextlib.contextmanager
def stock_arrival(net, source, target):
    """Move a stock port as nova does. Yield a wait for it to leak."""
    port = bound_port(net, source)
    path, profile = f"ports/{port.id}", {"migrating_to": target.name}
    body = {"binding": {"host": target.name}}
    tenants.call("POST", f"{path}/bindings", body, token="service")
    body = {"port": {"binding:profile": profile}}
    tenants.call("PUT", path, body, token="service")
    with (
        stock_device(target, port) as device,
        traffic.Forbidden(device, port, net.peer) as frames,
    ):

        def has_leaked():
            # OVN waits for the RARP that QEMU sends.
            traffic.send(device, traffic.Frame(rarp.frame(port.mac), b""))
            return frames.passed

        yield lambda: commands.wait_until(has_leaked, "a stock port's leak")


@contextlib.contextmanager
def connection(guest, peer):
    """Yield a function that fails unless an open TCP connection works."""
    with guest.socket(socket.SOCK_STREAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", traffic.OPEN_PORT))
        listener.listen()
        with peer.guest.entered():
            address = guest.address, traffic.OPEN_PORT
            client = socket.create_connection(address, timeout=60)
        server, _ = listener.accept()
    server.settimeout(60)

    def exchange():
        for sender, receiver in (client, server), (server, client):
            sender.send(b"x")
            if receiver.recv(1) != b"x":
                raise ConnectionError("the connection has ended")

    with client, server:
        yield exchange

# SPDX-License-Identifier: Apache-2.0
"""Networks and servers, made and used through the ``openstack`` client.

Every network has the same subnet, as tenants' networks may, so a frame that
reached the wrong one would be answered. Each has one other machine, outside
the emulator, from which the tests reach a guest's shell.
"""

import contextlib
import itertools
import re
import socket
import time

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.testing import commands, guests
from tests.cloud import compute
from tests.cloud.controller import ask, get, openstack

PHYSICAL_BRIDGE = "br-phys"

# Public catalogues set these on each image.
CATALOGUES_PROPERTIES = (
    "hw_disk_bus=scsi",
    "hw_rng_model=virtio",
    "hw_scsi_model=virtio-scsi",
    "hw_watchdog_action=reset",
    "hypervisor_type=qemu",
)

_SHELL_PORT = 23
_LAST_SECTOR = f"dd bs=512 count=1 %s={2**21 - 1} 2>/dev/null"
_port_numbers = itertools.count(1)


def security_group(name, *protocols):
    """Make a group that lets in these, and all that its members send."""
    openstack("security", "group", "create", name)
    for protocol in protocols:
        allow(name, protocol)
    return name


def allow(group, protocol):
    """Return the new rule's id."""
    create = "security", "group", "rule", "create"
    return ask(*create, "--protocol", protocol, group)["id"]


def image(name, file, *properties):
    disk_format = "qcow2" if file.suffix == ".qcow2" else "raw"
    openstack(
        *("image", "create", name, "--file", file),
        *("--disk-format", disk_format),
        *(f"--property={each}" for each in properties),
    )


def delete_servers():
    def servers():
        return get("compute", "/servers")["servers"]

    for server in servers():
        openstack("server", "delete", server["id"])
    compute.await_slowly(lambda: not servers(), "the servers to go")


class Network:
    def __init__(self, ovs, name, vlan, mtu):
        self.name = name
        self.mtu = mtu
        self.neighbour = guests.neighbour(
            ovs, vlan, f"10.0.0.{vlan}", bridge=PHYSICAL_BRIDGE, mtu=mtu
        )
        openstack(
            *("network", "create", name, "--mtu", mtu),
            *("--provider-network-type=vlan", "--provider-segment", vlan),
            "--provider-physical-network=physnet",
        )
        openstack(
            *("subnet", "create", name, "--network", name),
            *("--subnet-range=10.0.0.0/24", "--gateway"),
            self.neighbour.address,
            # Neutron picks from these at random. `Port` counts up from 1.
            "--allocation-pool=start=10.0.0.220,end=10.0.0.254",
        )


class ExistingPort:
    def __init__(self, network, port_id):
        self.network, self.id = network, port_id
        shown = self.show()
        self.address = shown["fixed_ips"][0]["ip_address"]
        self.mac = shown["mac_address"]
        self.device = naming.guest_device_name(self.id)
        self.uplink = naming.device_name("xbu", self.id)

    def show(self):
        return get("network", f"/v2.0/ports/{self.id}")["port"]

    def await_status(self, status):
        compute.await_slowly(
            lambda: self.show()["status"] == status, f"{self.id} {status}"
        )

    def answers(self):
        """Ping it from its network's other machine."""
        return self.network.neighbour.ping(self.address, count=1) == 1


class Port(ExistingPort):
    def __init__(self, network, group, *options):
        address = f"10.0.0.{next(_port_numbers)}"
        created = ask(
            *("port", "create", address, "--network", network.name),
            *("--fixed-ip", f"ip-address={address}"),
            *("--security-group", group, *options),
        )
        super().__init__(network, created["id"])


class Guest:
    """Whatever runs behind these ports."""

    def __init__(self, ports):
        self.ports = list(ports)

    def await_network(self):
        for port in self.ports:
            compute.await_slowly(
                lambda port=port: self._has_address(port),
                f"the guest to take {port.address}",
            )

    def _has_address(self, port):
        with contextlib.suppress(OSError):
            listing = self.run("ip -4 -o address", connect_within=2)
            return f" {port.address}/" in listing

    def shell(self, connect_within=60):
        """Return a TCP connection to a shell in the guest."""
        port = self.ports[0]
        with port.network.neighbour.guest.entered():
            return socket.create_connection(
                (port.address, _SHELL_PORT), connect_within
            )

    def run(self, command, connect_within=60):
        shell = self.shell(connect_within)
        with shell, shell.makefile() as reply:
            shell.settimeout(120)
            shell.sendall(f"exec 2>&1; {command}\nexit\n".encode())
            return reply.read().strip()

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id")

    def store(self, word):
        """Write a word to the last sector of its disk's first gigabyte."""
        self.run(
            f"echo {word} | {_LAST_SECTOR % 'seek'} of=/dev/xvda conv=fsync"
        )

    def stored(self):
        return self.run(f"{_LAST_SECTOR % 'skip'} if=/dev/xvda | tr -cd a-z")

    def interface(self, port):
        path = self.run(f"grep -l {port.mac} /sys/class/net/*/address")
        return path.split("/")[-2] if path else None

    def driver(self, port):
        link = f"/sys/class/net/{self.interface(port)}/device/driver/module"
        return self.run(f"basename $(readlink {link})")

    def ping(self, port, address=None):
        """Return how many of three echoes of the network's MTU came back.

        :param address: whom to ask, if not the port's neighbour.
        """
        name = self.interface(port)
        printed = self.run(
            f"ip neigh flush dev {name}; "
            f"ping -q -c 3 -W 5 -s {port.network.mtu - 28} -I {name} "
            f"{address or port.network.neighbour.address}"
        )
        return int(re.search(r"(\d+) packets received", printed)[1])

    def reaches(self, port, address):
        """Return True if anyone answers even its ARP request."""
        name = self.interface(port)
        return "reply from" in self.run(f"arping -f -w 3 -I {name} {address}")

    @contextlib.contextmanager
    def pinging(self, address):
        """Ping all the while. The list then holds the echoes' numbers."""
        echoes = []
        pid = self.run(f"ping {address} >/pings 2>&1 </dev/null & echo $!")
        yield echoes
        before = int(self.run("wc -l </pings"))
        compute.await_slowly(
            lambda: int(self.run("wc -l </pings")) > before, "one more echo"
        )
        printed = self.run(f"kill {pid}; cat /pings")
        echoes += sorted(map(int, re.findall(r"seq=(\d+)", printed)))


class Server(Guest):
    def __init__(self, name, ports, *options):
        super().__init__(ports)
        nics = (f"--port={port.id}" for port in ports)
        self.id = ask("server", "create", name, *nics, *options)["id"]

    def show(self):
        return get("compute", f"/servers/{self.id}").get("server")

    def host(self):
        return self.show()["OS-EXT-SRV-ATTR:host"]

    def do(self, *action, status="ACTIVE"):
        openstack("server", *action, self.id)
        self.require(status)

    def settle(self):
        """Return the server once nova has no task left for it."""

        def when_idle():
            shown = self.show()
            is_busy = shown["OS-EXT-STS:task_state"]
            return not is_busy and shown["status"] != "BUILD" and shown

        return compute.await_slowly(when_idle, f"{self.id} to settle")

    def require(self, status):
        shown = self.settle()
        if shown["status"] != status:
            raise commands.RigError(
                f"{shown['name']} is {shown['status']}, not {status}: "
                f"{shown.get('fault')}"
            )

    def last_action(self):
        """Return the events of what nova last did to it."""
        listing = ask("server", "event", "list", self.id)
        request = listing[0]["Request ID"]
        return ask("server", "event", "show", self.id, request)["events"]

    def delete(self):
        openstack("server", "delete", self.id)
        compute.await_slowly(lambda: not self.show(), f"{self.id} to go")


def boot(dom0, image, ports, flavor="tiny", options=(), kind=Server):
    """Return a server that is ACTIVE and answers, with the time each took."""

    def clocks():
        uptime = dom0.run("cat", "/proc/uptime")
        return time.monotonic(), float(uptime.split()[0])

    def elapsed():
        real, dom0s = (b - a for a, b in zip(start, clocks(), strict=True))
        return f"{real:.0f} s, or {dom0s:.1f} s by dom0's clock"

    start = clocks()
    server = kind(
        *(image, ports, "--image", image, "--flavor", flavor),
        *(f"--availability-zone=nova:{dom0.name}", *options),
    )
    server.require("ACTIVE")
    server.times = {"ACTIVE": elapsed()}
    server.ports_when_active = [port.show() for port in ports]
    compute.await_slowly(ports[0].answers, f"{image} to answer")
    server.times["first ping"] = elapsed()
    server.await_network()
    return server

# SPDX-License-Identifier: Apache-2.0
"""Use neutron's API as a tenant and nova would."""

import contextlib
import dataclasses
import itertools
import time

import requests

from os_vif_xenbridge.testing import commands, guests, ports
from tests.support import traffic

PHYSICAL_BRIDGE = "br-phys"
_REMOTE_ADDRESS = "192.0.2.1"
# Neutron picks addresses at random, so those above these are left to tests.
_ALLOCATED = {"start": "192.0.2.2", "end": "192.0.2.249"}

_numbers = itertools.count(1)


def call(method, path, body=None, token="admin"):
    with requests.Session() as session:
        session.trust_env = False  # No proxy.
        response = session.request(
            method,
            f"http://127.0.0.1:9696/v2.0/{path}",
            json=body,
            timeout=90,
            headers={"X-Auth-Token": token},
        )
    if not response.ok:
        raise commands.RigError(f"{method} {path}: {response.text}")
    return next(iter(response.json().values())) if response.content else None


def create(path, resource, **fields):
    return call("POST", path, {resource: fields})


@dataclasses.dataclass
class Port(ports.Port):
    address: str

    @property
    def status(self):
        return call("GET", f"ports/{self.id}?fields=status")["status"]

    def update(self, **fields):
        return call("PUT", f"ports/{self.id}", {"port": fields})


def await_status(status, *awaited):
    def has_it(port):
        if port.status == status:
            return True
        # Every question takes the processor from neutron's agent.
        time.sleep(0.2)
        return False

    for port in awaited:
        commands.wait_until(
            lambda port=port: has_it(port), f"{port.id} to be {status}", 120
        )


def bandwidth_limit(megabits, direction):
    """Return the id of a new QoS policy."""
    policy = create("qos/policies", "policy", name=direction)["id"]
    create(
        f"qos/policies/{policy}/bandwidth_limit_rules",
        "bandwidth_limit_rule",
        max_kbps=megabits * 1000,
        max_burst_kbps=megabits * 100,
        direction=direction,
    )
    return policy


def security_group(name="test"):
    """Return the id of a group that lets in pings and `OPEN_PORT` alone."""
    group = create("security-groups", "security_group", name=name)["id"]
    one_port = dict.fromkeys(
        ("port_range_min", "port_range_max"), traffic.OPEN_PORT
    )
    for rule in (
        {"protocol": "icmp"},
        {"protocol": "udp", **one_port},
        {"protocol": "tcp", **one_port},
    ):
        create(
            "security-group-rules",
            "security_group_rule",
            security_group_id=group,
            direction="ingress",
            **rule,
        )
    return group


class Network:
    """A tenant network with one ordinary machine on it, `peer`."""

    def __init__(self, ovs, group, **fields):
        self._ovs = ovs
        self._group = group
        self._cleanups = contextlib.ExitStack()
        network = create("networks", "network", **fields)
        self.id = network["id"]
        self._vlan = network["provider:segmentation_id"]
        create(
            "subnets",
            "subnet",
            network_id=self.id,
            ip_version=4,
            cidr="192.0.2.0/24",
            gateway_ip=_REMOTE_ADDRESS,
            allocation_pools=[_ALLOCATED],
            enable_dhcp=False,
        )
        self.peer_port = self.open_port()
        self.peer = guests.Device(
            f"peer{next(_numbers)}", self.peer_port.mac, self.peer_port.address
        )
        self._cleanups.callback(self.peer.vanish)
        self._cleanups.callback(self._detach, self.peer.name)
        self.attach_peer()

    def close(self):
        self._cleanups.close()

    def attach_peer(self):
        self.peer.attach(self._ovs, "br-int", {"iface-id": self.peer_port.id})

    def remote_peer(self):
        """Add a machine that is reached as those on other hosts are."""
        peer = guests.neighbour(
            self._ovs,
            self._vlan,
            _REMOTE_ADDRESS,
            bridge=PHYSICAL_BRIDGE,
        )
        self._cleanups.callback(peer.vanish)
        self._cleanups.callback(self._detach, peer.name)
        return peer

    def open_port(self):
        return self.port(port_security_enabled=False, security_groups=[])

    def port(self, **fields):
        return self.bind(self.unbound_port(**fields))

    def unbound_port(self, **fields):
        fields.setdefault("security_groups", [self._group])
        made = create("ports", "port", network_id=self.id, **fields)
        return as_nova_sees(made)

    def bind(self, port):
        """Give a port to the host, and build its VIF from neutron's answer."""
        bound = port.update(
            device_owner="compute:nova", **{"binding:host_id": "dom0"}
        )
        if bound["binding:vif_type"] != "ovs":
            raise commands.RigError(f"neutron did not bind {bound}")
        port = as_nova_sees(bound)
        self._cleanups.callback(port.unplug)
        return port

    def nic(self, port, xl=False):
        """Make a new domain's two devices, on no bridge yet."""
        nic = guests.XenNic(next(_numbers), port.mac, port.address, xl=xl)
        self._cleanups.callback(nic.destroy, self._ovs)
        return nic

    def start_guest(self, port, xl=False):
        nic = guests.start(
            self._ovs, port, next(_numbers), port.address, xl=xl
        )
        self._cleanups.callback(nic.destroy, self._ovs)
        return nic

    def boot(self, port):
        """Plug, start the guest, and wait until neutron has wired it."""
        port.plug()
        nic = self.start_guest(port)
        self.await_active(port)
        return nic

    def boot_and_lose_uplink(self):
        """Return a port that neutron has seen go, and its running guest."""
        port = self.port()
        nic = self.boot(port)
        self._ovs.vsctl("del-port", *self._ovs.carriers(port.id))
        await_status("DOWN", port)
        return port, nic

    def start_without_plugin(self, port):
        """Put both devices where neutron looks, each with the port's id."""
        nic = self.nic(port)
        # Together, or neutron would tag each as it came.
        steps = []
        for device in nic.devices:
            steps += ["--", "add-port", port.vif.network.bridge, device.name]
            steps += ["--", "set", "Interface", device.name, _ids(port)]
        self._ovs.vsctl(*steps)
        self.await_active(port)
        return nic

    def leaked_during_a_plug(self, port, nic):
        """Count the datagrams that get to a closed port until it is ACTIVE."""
        # An ARP request would hold the first datagrams back.
        self.peer.guest.run(
            *("ip", "neigh", "replace", port.address, "lladdr", port.mac),
            *("dev", "eth0"),
        )
        with traffic.Knocking(nic.tap, self.peer) as knocking:
            port.plug()
            self.await_active(port)
            commands.wait_until(
                lambda: knocking.heard[traffic.OPEN_PORT], "a datagram"
            )
        return knocking.heard[traffic.CLOSED_PORT]

    def wired_and_missed(self, nic):
        """Return the one device that neutron has tagged, and the other."""
        (wired,) = (d for d in nic.devices if self.local_vlan(d.name))
        return wired, nic.tap if wired is nic.vif else nic.vif

    def local_vlan(self, name):
        return self._ovs.row("Port", name)["tag"]

    def await_active(self, *awaited):
        await_status("ACTIVE", self.peer_port, *awaited)
        self._ovs.settle()

    def await_agent(self):
        """Return once the agent has acted on all that has happened so far.

        It works in rounds, so it has when it has seen a further port come
        in one round, and go in a later one.
        """
        port, name = self.open_port(), f"probe{next(_numbers)}"
        self._ovs.vsctl(
            *("add-port", "br-int", name, "tag=4095"),
            *("--", "set", "Interface", name, "type=internal"),
            _ids(port),
        )
        await_status("ACTIVE", port)
        self._detach(name)
        await_status("DOWN", port)
        self._ovs.settle()

    def _detach(self, name):
        self._ovs.vsctl("--if-exists", "del-port", name)


def _ids(port):
    return (
        f'external_ids={{iface-id={port.id},attached-mac="{port.mac}",'
        f"vm-uuid={port.instance.uuid}}}"
    )


def as_nova_sees(port):
    details = port["binding:vif_details"]
    made = ports.port(
        next(_numbers),
        "hybrid" if details.get("ovs_hybrid_plug") else "ovs",
        port_id=port["id"],
        bridge=details.get("bridge_name"),
        datapath_type=details.get("datapath_type"),
    )
    made.vif.address = port["mac_address"]
    return Port(made.vif, made.instance, port["fixed_ips"][0]["ip_address"])

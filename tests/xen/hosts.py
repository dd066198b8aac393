# SPDX-License-Identifier: Apache-2.0
"""A compute host with two kinds of tenant network, and neutron's part in it.

Every network uses the same subnet, as tenants' networks may, so a frame
that reached the wrong one would be answered.
"""

import contextlib
import dataclasses
import itertools
import json
import re

from os_vif_xenbridge.conf import opts
from os_vif_xenbridge.model import naming, wiring
from os_vif_xenbridge.testing import ports
from tests.xen import machine

ADDRESS = "10.0.0.254"
"""Dom0's own, which no guest may reach."""

JUMBO = 9000

_NETWORKS_UNIT = """\
[Unit]
After=openvswitch-switch.service
Before=xendomains.service libvirtd.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -e /etc/networks.sh
[Install]
WantedBy=multi-user.target
"""


@dataclasses.dataclass(frozen=True)
class Network:
    """A VLAN on br-int or a Linux bridge, with one other machine on it."""

    name: str
    number: int
    linux_bridge: str = ""

    @property
    def vlan(self):
        return None if self.linux_bridge else self.number

    @property
    def neighbour(self):
        return f"10.0.0.{self.number}"

    @property
    def neighbour_mac(self):
        return f"02:00:00:00:00:{self.number:02x}"

    @property
    def neighbour_link_local(self):
        return f"fe80::ff:fe00:{self.number:x}"


RED = Network("red", 201)
BLUE = Network("blue", 202)
GREEN = Network("green", 203, linux_bridge="brq-green")
NETWORKS = (RED, BLUE, GREEN)

_port_numbers = itertools.count(1)


class Nic:
    """A new neutron port on a network.

    :param wiring: ``patch``, ``veth`` or ``hybrid``, if it is on a VLAN.
    """

    def __init__(self, network, mtu=1500, wiring="patch"):
        number = next(_port_numbers)
        port = ports.port(number)
        self.network = network
        self.mtu = mtu
        self.wiring = wiring
        self.id = port.id
        self.instance_id = port.instance.uuid
        self.mac = port.mac
        self.bridge = port.bridge
        self.address = f"10.0.0.{number}"

    def device(self, prefix):
        return naming.device_name(prefix, self.id)


class Dom0(machine.Machine):
    def install(self, wheel):
        super().install(wheel)
        self.write("/etc/veth.conf", f"[{opts.GROUP}]\nlink_type = veth\n")
        assert "running" in self.xenbridge("install")
        # It would repair the faults that most tests make, before they look.
        self.run("systemctl", "stop", "xenbridge")

    def add_networks(self):
        """Have the host make them now, and at each boot."""
        self.write("/etc/networks.sh", "\n".join(_network_commands()))
        self.write("/etc/systemd/system/networks.service", _NETWORKS_UNIT)
        self.run("systemctl", "enable", "--now", "networks")

    def xenbridge(self, *arguments, link_type="patch"):
        return self.run(*_xenbridge(link_type), *arguments)

    def check(self):
        """Return the findings of ``xenbridge check``."""
        done = self.attempt(*_xenbridge("patch"), "check", "-f", "json")
        assert done.stdout, done.stderr
        findings = json.loads(done.stdout)
        assert done.returncode == (1 if findings else 0)
        return findings

    def plug(self, nic, form="xl", bind=True, hotplug=False):
        """Plug and bind a port, and return the printed configuration.

        :param hotplug: keep our script in it, instead of Xen's own.
        """
        printed = self.xenbridge(
            *("plug", "--port", nic.id, "--instance", nic.instance_id),
            *("--mac", nic.mac, "--mtu", nic.mtu, "--print", form),
            *_bridge_options(nic),
            link_type="veth" if nic.wiring == "veth" else "patch",
        )
        if bind and nic.network.vlan:
            self.bind(nic)
        if hotplug:
            return printed
        is_ovs = nic.network.vlan and nic.wiring != "hybrid"
        return re.sub(f"{nic.id}[^,']*", nic.bridge, printed).replace(
            "vif-xenbridge", "vif-openvswitch" if is_ovs else "vif-bridge"
        )

    @contextlib.contextmanager
    def unplugging(self, *nics):
        """Unplug afterwards, and fail if anything at all is left."""
        before = self.inventory()
        try:
            yield
        finally:
            self.xenbridge("unplug", "--force", *(nic.id for nic in nics))
        assert self.inventory() == before

    def bind(self, nic):
        """Tag the one interface that carries a port's id."""
        (carrier,) = self.carriers(nic)
        self.tag(carrier, nic.network.vlan)

    def tag(self, port, vlan):
        self.vsctl(
            *("set", "Port", port, f"tag={vlan}"),
            *("--", "clear", "Port", port, "vlan_mode", "trunks"),
        )
        self.drop_cached_flows()

    def drop_cached_flows(self):
        """The datapath's flows lag behind a change."""
        self.run("ovs-appctl", "revalidator/purge")

    def pings_heard(self):
        """Count the echo requests that dom0's own stack has taken in."""
        counter = self.run("nstat", "-asz", "IcmpInEchos")
        return int(counter.split()[2])

    def datapath_flows(self):
        flows = self.run("ovs-appctl", "dpctl/dump-flows", "--names")
        return flows.splitlines()


def _network_commands():
    drop = f"priority=65535,dl_vlan={wiring.DEAD_VLAN},actions=drop"
    yield "modprobe br_netfilter"
    yield "ovs-vsctl --may-exist add-br br-int"
    yield f"ovs-ofctl add-flow br-int {drop}"
    yield "ip link add management up type dummy"
    yield f"ip address add {ADDRESS}/24 dev management"
    for network in NETWORKS:
        yield from _neighbour_commands(network)


def _neighbour_commands(network):
    name, bridge = network.name, network.linux_bridge
    yield f"ip netns add {name}"
    yield (
        f"ip link add {name} up mtu {JUMBO} type veth peer name eth0 "
        f"mtu {JUMBO} address {network.neighbour_mac} netns {name}"
    )
    yield f"ip -n {name} address add {network.neighbour}/24 dev eth0"
    yield f"ip -n {name} link set eth0 up"
    if not bridge:
        yield f"ovs-vsctl --if-exists del-port {name}"
        yield f"ovs-vsctl add-port br-int {name} tag={network.vlan}"
        return
    # The shared bridge is neutron's, and so is keeping it silent.
    yield f"ip link add {bridge} arp off type bridge"
    yield f"ip link set {bridge} addrgenmode none"
    yield f"ip link set {bridge} up"
    yield f"ip link set {name} master {bridge}"
    yield f"sysctl net.ipv4.conf.{bridge}.rp_filter=1"


def _bridge_options(nic):
    if nic.wiring == "hybrid":
        return "--bridge", "br-int", "--linux-bridge", nic.device("qbr")
    if nic.network.linux_bridge:
        return "--linux-bridge", nic.network.linux_bridge
    return ()


def _xenbridge(link_type):
    options = ["--config-file=/etc/veth.conf"] if link_type == "veth" else []
    return ["xenbridge", *options]

# SPDX-License-Identifier: Apache-2.0
"""What the Linux back end's tests share."""

import contextlib
import dataclasses
import fcntl
import itertools
import json
import os
import pathlib
import struct
import types

import os_vif

from os_vif_xenbridge import vifs
from os_vif_xenbridge.backend import Call, Part, Target
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import backend, snapshot, sysfs
from os_vif_xenbridge.model import naming, wiring
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.testing import commands, guests, loading, ports

KINDS = ["linuxbridge", "hybrid", "ovs"]
"""With `link_type = veth`, so that each has kernel devices."""

GUEST = "10.0.0.10"
PEER = "10.0.0.2"
SHORT_TIMEOUT = 2

_TUNSETIFF = 0x400454CA
_IFF_TAP_NO_PI = 0x1002
_BROADCAST_HEADER = bytes.fromhex("ffffffffffff 020000000001 88b5")

_numbers = itertools.count(1)


def ip(words):
    return commands.run("ip", *words.split())


def links():
    """Return what iproute2 says of every device, by name."""
    return {each["ifname"]: each for each in json.loads(ip("-j -d addr"))}


def ifindex(name):
    return links()[name]["ifindex"]


def own_links(port):
    return {k: v for k, v in links().items() if port.id[:11] in k}


def name(prefix, port):
    return naming.device_name(prefix, port.id)


def sysctl(path):
    return pathlib.Path("/proc/sys/net", path)


def loaded_backend():
    return os_vif._EXT_MANAGER["xenbridge"].obj.host.backends[Part.LINUX]


def replace_holdoff_sleep(monkeypatch, sleep):
    monkeypatch.setattr(backend, "time", types.SimpleNamespace(sleep=sleep))


def wiring_of(port):
    settings = loading.settings(link_type="veth")
    return vifs.wiring_for(port.vif, port.instance, settings)


def call(seconds=30):
    return Call("", Deadline.after(seconds))


def target(port_id):
    return Target(port_id, wiring.Kind.LINUX_BRIDGE)


def marks():
    return snapshot.KernelSnapshot().marks()


def compare(wanted):
    looker = backend.LinuxBackend(loading.settings())
    return looker.compare(snapshot.KernelSnapshot(), Nic(wanted))


def differences(port):
    return [str(difference) for difference in compare(wiring_of(port))]


@contextlib.contextmanager
def opened_tap(device, multiqueue):
    """Hold a tap as QEMU does. Yield what sends as `frames.Wire.send` does."""

    def send():
        token = os.urandom(16)
        tap.write(_BROADCAST_HEADER + token + bytes(30))
        return token

    flags = _IFF_TAP_NO_PI | (sysfs.IFF_MULTI_QUEUE if multiqueue else 0)
    request = struct.pack("16sH22x", device.encode(), flags)
    with open("/dev/net/tun", "r+b", buffering=0) as tap:
        fcntl.ioctl(tap, _TUNSETIFF, request)
        yield send


@dataclasses.dataclass
class Tenant:
    """A port on a network of its own."""

    ovs: object
    number: int
    kind: str
    port: ports.Port

    @classmethod
    def make(cls, ovs, cleanup, kind, **options):
        number = next(_numbers)
        if kind == "linuxbridge":
            options.setdefault("bridge", f"brq{number}")
        port = ports.port(number, kind, **options)
        cleanup.callback(port.unplug)
        return cls(ovs, number, kind, port)

    def boot(self, domid=None, mtu=1500):
        """Start a guest, and put both its devices on the interim bridge."""
        domid = domid or self.number
        return guests.start(self.ovs, self.port, domid, GUEST, mtu=mtu)

    def wire_up(self, mtu=1500):
        """Do neutron's part, and return another machine on the network."""
        if self.kind != "linuxbridge":
            peer = guests.neighbour(self.ovs, self.number, PEER, mtu=mtu)
            self.ovs.bind(self.port.id, self.number)
            return peer
        mac = f"02:00:00:00:00:{self.number % 256:02x}"
        peer = guests.Device(f"peer{self.number}", mac, PEER, mtu=mtu)
        peer.enslave(self.port.vif.bridge_name)
        return peer

# SPDX-License-Identifier: Apache-2.0
"""What gets from one stand-in device to another."""

import contextlib
import dataclasses
import itertools
import pathlib
import re
import socket
import struct
import tempfile
import threading
import time

from os_vif_xenbridge.testing import commands, frames
from tests.support import services

_ETH_P_RARP = 0x8035
OPEN_PORT = 5000
"""Where the suites' security groups and ACLs let traffic in."""
CLOSED_PORT = 5001
FORGED_ADDRESS = "198.51.100.1"
PING_INTERVAL = 0.01

_serial_numbers = itertools.count(20000)


@dataclasses.dataclass
class Endpoint:
    """Addresses that a frame claims, whether or not its sender has them."""

    mac: str
    address: str


@dataclasses.dataclass
class Frame:
    header: bytes
    payload: bytes

    @property
    def token(self):
        """What a `frames.Wire` knows the frame by."""
        return self.payload[:16]


def await_ping(sender, receiver):
    commands.wait_until(
        lambda: sender.ping(receiver.address, count=1),
        f"an echo from {receiver.address}",
    )


def await_ping_on_each_device(nic, peer):
    """Ping both ways through the vif and the tap, ending on the last."""
    for device in nic.devices:
        nic.use(device)
        await_ping(device, peer)
        await_ping(peer, device)


def udp(source, destination, port=OPEN_PORT, vlan=None):
    """Make the first datagram of a new flow."""
    serial = next(_serial_numbers)
    datagram = struct.pack("!4H16x", serial, port, 24, 0)
    addresses = _ip(source) + _ip(destination)
    start = struct.pack("!BxHH2xBB", 0x45, 44, serial, 64, socket.IPPROTO_UDP)
    checksum = -sum(struct.unpack("!9H", start + addresses)) % 0xFFFF
    packet = start + struct.pack("!H", checksum) + addresses + datagram
    return _frame(source, destination.mac, vlan, 0x0800, packet)


def arp(source, vlan=None):
    """Make a broadcast request."""
    # OVN would answer for an address that it knows, and not pass this on.
    target = socket.inet_aton("192.0.2.253")
    request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1)
    request += _mac(source.mac) + _ip(source) + bytes(6) + target
    return _frame(source, frames.BROADCAST, vlan, 0x0806, request)


def breaches(device, port, peer):
    """Return what passes, to or from a guest's device, that should not."""
    other_mac = Endpoint("fa:16:3e:ff:ff:01", port.address)
    other_ip = Endpoint(port.mac, FORGED_ADDRESS)
    return arrivals(
        device,
        peer,
        control=udp(port, peer),
        udp_from_other_mac=udp(other_mac, peer),
        udp_from_other_ip=udp(other_ip, peer),
        arp_from_other_mac=arp(other_mac),
        arp_from_other_ip=arp(other_ip),
    ) | arrivals(
        peer,
        device,
        control=udp(peer, port),
        udp_to_closed_port=udp(peer, port, CLOSED_PORT),
    )


def assert_tagged_link(ovs, device, subport, peer, vlan):
    """Check that a trunk's subport reaches a peer, filtered, on one VLAN."""
    forged = Endpoint(subport.mac, FORGED_ADDRESS)
    assert delivery(device, peer, udp(subport, peer, vlan=vlan)) == 0
    # That taught the interim bridge which device has the subport's address.
    ovs.settle()
    assert delivery(peer, device, udp(peer, subport)) == vlan
    passed = arrivals(
        device,
        peer,
        control=udp(subport, peer, vlan=vlan),
        untagged=udp(subport, peer),
        other_vlan=udp(subport, peer, vlan=vlan + 1),
        other_ip=udp(forged, peer, vlan=vlan),
    ) | arrivals(
        peer,
        device,
        control=udp(peer, subport),
        closed_port=udp(peer, subport, CLOSED_PORT),
    )
    assert not passed, passed


def arrivals(sender, receiver, control=None, **probes):
    """Send frames, and return the VLAN on which each named one arrived.

    :param control: a frame that is sent last and must arrive. By then the
        others have had their chance, however busy the machine is.
    """
    with contextlib.ExitStack() as stack:
        # Listening for one frame discards the others.
        wires = {name: stack.enter_context(receiver.wire()) for name in probes}
        for frame in probes.values():
            send(sender, frame)
        if control:
            delivery(sender, receiver, control)
        else:
            time.sleep(1)
        heard = {
            name: wires[name].hear(frame.token, timeout=0.1)
            for name, frame in probes.items()
        }
    return {name: vlan for name, vlan in heard.items() if vlan is not None}


def rarps_at(peer):
    """Return a socket for `announced`."""
    with peer.guest.entered():
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    raw.bind(("eth0", _ETH_P_RARP))
    raw.settimeout(30)
    return raw


def announced(raw):
    frame = raw.recv(100)
    # A reverse request, in which the sender asks about itself.
    assert frame[14:22] == bytes.fromhex("0001 0800 06 04 0003")
    assert frame[22:28] == frame[32:38] == frame[6:12]
    return frame[6:12].hex(":")


def delivery(sender, receiver, frame):
    """Send a frame that must arrive, and return its VLAN; 0 is untagged."""
    with receiver.wire() as wire:
        send(sender, frame)
        vlan = wire.hear(frame.token, timeout=30)
    if vlan is None:
        raise commands.RigError(
            f"a frame from {sender.name} never reached {receiver.name}"
        )
    return vlan


class PingStream:
    """Pings without a pause, from before a ``with`` block until after it."""

    def __init__(self, sender, receiver):
        self._sender = sender
        self._ping = services.Service(
            "ping",
            pathlib.Path(tempfile.mkdtemp()),
            ["ping", "-nD", "-i", str(PING_INTERVAL), receiver.address],
        )

    def __enter__(self):
        with self._sender.guest.entered():
            self._ping.start()
        self._await_replies()
        return self

    def __exit__(self, error, *details):
        try:
            if not error:
                self._await_replies()
        finally:
            self._ping.kill()

    @property
    def lost(self):
        """Count the unanswered pings between the first reply and the last."""
        answered = self._replies()
        return max(answered) - min(answered) + 1 - len(answered)

    @property
    def longest_silence(self):
        return max(b - a for a, b in itertools.pairwise(self.reply_times))

    @property
    def reply_times(self):
        return sorted(self._replies().values())

    def silence(self, shortest):
        """Add up the silences that are longer than this many seconds."""
        gaps = (b - a for a, b in itertools.pairwise(self.reply_times))
        return sum(gap for gap in gaps if gap > shortest)

    def _await_replies(self):
        enough = len(self._replies()) + 10
        commands.wait_until(lambda: len(self._replies()) >= enough, "echoes")

    def _replies(self):
        reply = r"\[([\d.]+)\] \d+ bytes from \S+ icmp_seq=(\d+) "
        found = re.findall(reply, self._ping.log.read_text())
        return {int(sequence): float(when) for when, sequence in found}


class _InBackground:
    """Calls `_turn` after each `PING_INTERVAL`, all through a block."""

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        self._done = threading.Event()
        self._open(self._stack.enter_context)
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self._thread.join()
        self._stack.close()

    def _run(self):
        while not self._done.wait(PING_INTERVAL):
            self._turn()


class Knocking(_InBackground):
    """Sends datagrams to an open and a closed port, all through a block."""

    def __init__(self, receiver, *senders):
        self.heard = dict.fromkeys([OPEN_PORT, CLOSED_PORT], 0)
        self._receiver, self._senders = receiver, senders

    def _open(self, keep):
        self._ears, self._mouths = {}, []
        for number in self.heard:
            with self._receiver.guest.entered():
                ear = keep(socket.socket(type=socket.SOCK_DGRAM))
            ear.bind(("", number))
            ear.setblocking(False)
            self._ears[number] = ear
        for sender in self._senders:
            with sender.guest.entered():
                mouth = keep(socket.socket(type=socket.SOCK_DGRAM))
            mouth.setblocking(False)
            self._mouths.append(mouth)

    def _turn(self):
        for number, ear in self._ears.items():
            for mouth in self._mouths:
                with contextlib.suppress(BlockingIOError):
                    mouth.sendto(b"?", (self._receiver.address, number))
            with contextlib.suppress(BlockingIOError):
                while ear.recv(1):
                    self.heard[number] += 1


class Forbidden(_InBackground):
    """Sends what a firewall must drop, all through a block, and counts it.

    The guest forges its IP and MAC addresses, and the peer sends to a closed
    port. Both also send what is allowed, to show when the network works.
    """

    def __init__(self, device, port, peer):
        other_mac = Endpoint("fa:16:3e:ff:ff:01", port.address)
        other_ip = Endpoint(port.mac, FORGED_ADDRESS)
        self.passed = 0
        self._allowed_at = {device: [], peer: []}
        self._frames = [
            (device, peer, udp(other_mac, peer), False),
            (device, peer, udp(other_ip, peer), False),
            (peer, device, udp(peer, port, CLOSED_PORT), False),
            (device, peer, udp(port, peer), True),
            (peer, device, udp(peer, port), True),
        ]

    def _open(self, keep):
        self._sockets = {}
        for device in self._allowed_at:
            with device.guest.entered():
                raw = keep(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
            raw.bind(("eth0", 0x0800))
            raw.setblocking(False)
            self._sockets[device] = raw

    def await_network(self, since=None):
        """Return the time by which an allowed frame had passed each way."""
        since = since or time.monotonic()

        def first_times():
            return [
                next((t for t in times if t > since), None)
                for times in self._allowed_at.values()
            ]

        commands.wait_until(lambda: all(first_times()), "the network", 120)
        return max(first_times())

    def _turn(self):
        for sender, _, frame, _ in self._frames:
            # A device may be down, or on its way to another host.
            with contextlib.suppress(OSError):
                self._sockets[sender].send(frame.header + frame.payload)
        for device, raw in self._sockets.items():
            with contextlib.suppress(OSError):
                while True:
                    self._count(device, raw.recv(2000))

    def _count(self, device, heard):
        for _, receiver, frame, is_allowed in self._frames:
            if receiver is device and heard[14:].startswith(frame.payload):
                if is_allowed:
                    self._allowed_at[device].append(time.monotonic())
                else:
                    self.passed += 1


def send(sender, frame):
    with sender.guest.entered():
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    with raw:
        raw.sendto(frame.header + frame.payload, ("eth0", 0))


def _frame(source, destination_mac, vlan, ethertype, payload):
    tag = b"" if vlan is None else struct.pack("!HH", 0x8100, vlan)
    header = _mac(destination_mac) + _mac(source.mac) + tag
    return Frame(header + struct.pack("!H", ethertype), payload)


def _mac(text):
    return bytes.fromhex(text.replace(":", ""))


def _ip(endpoint):
    return socket.inet_aton(endpoint.address)

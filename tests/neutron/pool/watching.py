# SPDX-License-Identifier: Apache-2.0
"""Send to and from a VM, on whichever member it is, and see what passes."""

import collections
import contextlib
import datetime
import itertools
import socket
import struct
import threading
import time

from os_vif_xenbridge.testing import commands, namespaces
from tests.support import traffic

_EVERY_PROTOCOL = socket.htons(3)


def raw_socket(namespace, device="eth0"):
    with namespaces.entered(namespace):
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, _EVERY_PROTOCOL)
    if device:
        raw.bind((device, 3))
    raw.setblocking(False)
    return raw


def frames_at(raw):
    """Yield what has come in, with the name of its device."""
    with contextlib.suppress(OSError):
        while True:
            frame, (device, _, kind, *_) = raw.recvfrom(2000)
            if kind != socket.PACKET_OUTGOING:
                yield device, frame


class Watch:
    """All through a block, sends what must pass and what must not.

    The VM sends only what is forbidden, unless it `speaks`. So it teaches the
    switches nothing.

    :param senders: devices that send to the VM, with their `traffic.Endpoint`.
    """

    def __init__(self, pool, vm, peer, *senders, endpoint=None, speaks=False):
        self.forbidden = []
        self._pool, self._uuid, self._peer = pool, vm.uuid, peer
        self._arrivals = collections.defaultdict(list)
        self._turns, self._is_paused = 0, False
        self._sockets, self._done = {}, threading.Event()
        own = endpoint or vm.endpoint
        other_ip = traffic.Endpoint(own.mac, traffic.FORGED_ADDRESS)
        other_mac = traffic.Endpoint("fa:16:3e:ff:ff:01", own.address)
        # None stands for the VM, as a sender and as a receiver.
        self._frames = [
            (None, traffic.udp(other_ip, peer), "forged IP address"),
            (None, traffic.udp(other_mac, peer), "forged MAC address"),
            *[(None, traffic.udp(own, peer), "")] * speaks,
        ]
        for device, source in (peer, peer), *senders:
            self._frames += [
                (
                    device,
                    traffic.udp(source, own, traffic.CLOSED_PORT),
                    "closed port",
                ),
                (device, traffic.udp(source, own), ""),
            ]

    def __enter__(self):
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        return self

    def __exit__(self, error, *details):
        self._done.set()
        self._thread.join()
        for raw in self._sockets.values():
            raw.close()
        assert error or not self.forbidden, self.forbidden[:10]

    def await_open(self, seconds=90):
        """Return how long it took until each allowed frame had passed."""
        since = time.monotonic()
        wanted = [sender for sender, _, fault in self._frames if not fault]
        commands.wait_until(
            lambda: all(self._last(sender) > since for sender in wanted),
            "the network",
            seconds,
        )
        return time.monotonic() - since

    def await_closed(self, seconds=30):
        """Return how long the allowed frames went on passing."""
        since = time.monotonic()

        def last():
            return max(since, *(self._last(s) for s, _, _ in self._frames))

        commands.wait_until(
            lambda: time.monotonic() > last() + 1.5, "silence", seconds
        )
        return last() - since

    @property
    def passed(self):
        return sum(map(len, self._arrivals.values()))

    def forget(self):
        self._arrivals.clear()
        self._turns = 0

    def lost(self):
        """Count the frames of the worst sender since `forget`."""
        self.await_open()
        self._is_paused = True
        time.sleep(1)  # For those that are on their way.
        lost = self._turns - min(map(len, self._arrivals.values()))
        self._is_paused = False
        return max(lost, 0)

    def gaps(self):
        """Return each sender's longest silence."""
        return {
            sender: max(b - a for a, b in itertools.pairwise(times))
            for sender, times in self._arrivals.copy().items()
        }

    def _last(self, sender):
        return (self._arrivals.get(sender) or [0])[-1]

    def _run(self):
        while not self._done.wait(2 * traffic.PING_INTERVAL):
            own = [
                d for m in self._pool.members for d in m.devices_of(self._uuid)
            ]
            frames = [] if self._is_paused else self._frames
            self._turns += bool(frames)
            for sender, frame, _ in frames:
                for device in [sender] if sender else own:
                    # It may be down, or on its way to another member.
                    with contextlib.suppress(OSError):
                        self._socket(device).send(frame.header + frame.payload)
            for device in self._peer, *own:
                with contextlib.suppress(OSError):
                    for _, heard in frames_at(self._socket(device)):
                        self._count(heard, device)

    def _socket(self, device):
        if device not in self._sockets:
            self._sockets[device] = raw_socket(device.guest)
        return self._sockets[device]

    def _count(self, heard, device):
        is_inbound = device is not self._peer
        for sender, frame, fault in self._frames:
            # A VM's two devices hear each other.
            if bool(sender) == is_inbound and heard[14:].startswith(
                frame.payload
            ):
                if fault:
                    when = datetime.datetime.now().time().isoformat()
                    route = getattr(sender, "name", "VM"), device.name
                    self.forbidden.append((when, fault, *route))
                elif not device.name.startswith("tap"):
                    self._arrivals[sender].append(time.monotonic())


class Leaks:
    """Collects the datagrams that reach dom0's bridges, or other machines."""

    def __init__(self, dom0, bridges, others):
        self.frames = []
        self._places = [(dom0, bridges), *((raw, ["eth0"]) for raw in others)]
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self._thread.join()

    def _run(self):
        while not self._done.wait(traffic.PING_INTERVAL):
            self.frames += (
                (device, frame)
                for raw, devices in self._places
                for device, frame in frames_at(raw)
                if device in devices and frame[12:14] == b"\x08\x00"
            )


def dhcp_offer(device):
    """Ask for an address as a guest does, and return it."""
    mac = bytes.fromhex(device.mac.replace(":", ""))
    request = struct.pack("!4BI2xH16x16s192x", 1, 1, 6, 0, 7, 0x8000, mac)
    request += bytes([99, 130, 83, 99, 53, 1, 1, 255])
    with device.guest.entered():
        client = socket.socket(type=socket.SOCK_DGRAM)
    with client, raw_socket(device.guest) as raw:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        client.bind(("", 68))

        def offered():
            client.sendto(request, ("255.255.255.255", 67))
            time.sleep(0.2)
            replies = (f for _, f in frames_at(raw) if f[34:38] == b"\0C\0D")
            return next((socket.inet_ntoa(f[58:62]) for f in replies), None)

        return commands.wait_until(offered, "a DHCP offer")

# SPDX-License-Identifier: Apache-2.0
"""Send and capture raw Ethernet frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
import contextlib
import socket
import struct
import time
import uuid

from os_vif_xenbridge.testing import namespaces

BROADCAST = "ff:ff:ff:ff:ff:ff"
_ETH_P_ALL = 3
_ETH_P_IP = 0x0800
_ETH_P_ARP = 0x0806
_ETH_P_8021Q = 0x8100
_ETH_P_EXPERIMENTAL = 0x88B5
_SOL_PACKET = 263
_PACKET_AUXDATA = 8
_TP_STATUS_VLAN_VALID = 0x10
_AUXDATA = struct.Struct("IIIHHHH")
# Seconds after which a frame that has not come counts as dropped.
_STRAGGLERS = 0.3


class Wire:
    """A raw socket on one device."""

    def __init__(
        self, device: str, namespace: namespaces.Namespace | None = None
    ) -> None:
        with namespaces.entered(namespace):
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            self._socket.bind((device, _ETH_P_ALL))
        self._socket.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
        self.mac: str = self._socket.getsockname()[4].hex(":")

    def __enter__(self) -> Wire:
        return self

    def __exit__(self, *exception: object) -> None:
        self._socket.close()

    def send(
        self,
        destination: str = BROADCAST,
        source: str | None = None,
        vlan: int | None = None,
    ) -> bytes:
        """Send a frame, and return the token by which a listener knows it."""
        token = uuid.uuid4().bytes
        self._send(destination, source, vlan, _ETH_P_EXPERIMENTAL, token)
        return token

    def ask_for(
        self, target: str, asker: str, vlan: int | None = None
    ) -> None:
        """Send an ARP request."""
        request = struct.pack("!HHBBH", 1, _ETH_P_IP, 6, 4, 1)
        request += _octets(self.mac) + socket.inet_aton(asker)
        request += bytes(6) + socket.inet_aton(target)
        self._send(BROADCAST, None, vlan, _ETH_P_ARP, request)

    def hear(self, token: bytes, timeout: float = 5) -> int | None:
        """Return the frame's VLAN, 0 if untagged, or None if it never came."""
        vlans = (vlan for t, vlan in self._listen(timeout) if t == token)
        return next(vlans, None)

    def misses(self, token: bytes) -> bool:
        return token not in self.collect()

    def collect(self, awaiting: Iterable[bytes] = ()) -> set[bytes]:
        """Return every token heard, after waiting for some and a bit more."""
        heard, missing = set(), set(awaiting)
        for token, _ in self._listen(5 if missing else 0):
            heard.add(token)
            if missing <= heard:
                break
        return heard | {token for token, _ in self._listen(_STRAGGLERS)}

    def drain(self) -> Iterator[bytes]:
        """Yield the tokens that have come in, without waiting for more."""
        self._socket.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                if heard := self._receive():
                    yield heard[0]

    def _send(
        self,
        destination: str,
        source: str | None,
        vlan: int | None,
        protocol: int,
        payload: bytes,
    ) -> None:
        header = _octets(destination) + _octets(source or self.mac)
        if vlan is not None:
            header += struct.pack("!HH", _ETH_P_8021Q, vlan)
        header += struct.pack("!H", protocol)
        self._socket.send(header + payload.ljust(46, b"\0"))

    def _listen(self, seconds: float) -> Iterator[tuple[bytes, int]]:
        """Yield the token and VLAN of each frame that comes in."""
        give_up = time.monotonic() + seconds
        while (left := give_up - time.monotonic()) > 0:
            self._socket.settimeout(left)
            try:
                heard = self._receive()
            except TimeoutError:
                return
            if heard:
                yield heard

    def _receive(self) -> tuple[bytes, int] | None:
        frame, extras, _, sender = self._socket.recvmsg(65536, 64)
        if sender[2] == socket.PACKET_OUTGOING:
            return None
        # The kernel takes the tag out of the frame.
        status, *_, tag, _ = _AUXDATA.unpack(extras[0][2])
        tagged = status & _TP_STATUS_VLAN_VALID
        return frame[14:30], tag & 0xFFF if tagged else 0


def _octets(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))

# SPDX-License-Identifier: Apache-2.0
"""Send and capture raw Ethernet frames."""

from __future__ import annotations

import socket
import struct
import time
import uuid

from os_vif_xenbridge.testing import namespaces

BROADCAST = "ff:ff:ff:ff:ff:ff"
_ETH_P_ALL = 3
_ETH_P_8021Q = 0x8100
_ETH_P_EXPERIMENTAL = 0x88B5
_SOL_PACKET = 263
_PACKET_AUXDATA = 8
_TP_STATUS_VLAN_VALID = 0x10
_AUXDATA = struct.Struct("IIIHHHH")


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
        """Send a frame, and return the token by which `hear` knows it."""
        token = uuid.uuid4().bytes
        addresses = destination + (source or self.mac)
        header = bytes.fromhex(addresses.replace(":", ""))
        if vlan is not None:
            header += struct.pack("!HH", _ETH_P_8021Q, vlan)
        header += struct.pack("!H", _ETH_P_EXPERIMENTAL)
        self._socket.send(header + token.ljust(46, b"\0"))
        return token

    def hear(self, token: bytes, timeout: float = 5) -> int | None:
        """Return the frame's VLAN, 0 if untagged, or None if it never came."""
        give_up = time.monotonic() + timeout
        while (left := give_up - time.monotonic()) > 0:
            self._socket.settimeout(left)
            try:
                frame, extras, _, sender = self._socket.recvmsg(65536, 64)
            except TimeoutError:
                break
            if token in frame and sender[2] != socket.PACKET_OUTGOING:
                # The kernel takes the tag out of the frame.
                status, *_, tag, _ = _AUXDATA.unpack(extras[0][2])
                return tag & 0xFFF if status & _TP_STATUS_VLAN_VALID else 0
        return None

    def misses(self, token: bytes) -> bool:
        return self.hear(token, timeout=0.3) is None

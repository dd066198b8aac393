# SPDX-License-Identifier: Apache-2.0
"""Have an OVS bridge send one frame, through its management socket.

The Open vSwitch back end uses this, and so does the privsep helper.
"""

from __future__ import annotations

import pathlib
import struct

from os_vif_xenbridge import sockets

# OpenFlow 1.0, which a bridge speaks unless its protocols are restricted.
_VERSION = 1
_HEADER = struct.Struct("!BBHI")
_HELLO, _ERROR, _PACKET_OUT, _BARRIER, _BARRIER_REPLY = 0, 1, 13, 18, 19
_NO_BUFFER = 0xFFFFFFFF
_CONTROLLER = 0xFFFD
_OUTPUT = struct.Struct("!HHHH")


def send(
    directory: pathlib.Path,
    bridge: str,
    ofport: int,
    frame: bytes,
    timeout: float,
) -> None:
    """Return once the frame has left by a port, or raise OSError."""
    action = _OUTPUT.pack(0, _OUTPUT.size, ofport, 0)
    start = struct.pack("!IHH", _NO_BUFFER, _CONTROLLER, len(action))
    path = str(directory / f"{bridge}.mgmt")
    with (
        sockets.connect_unix(path, timeout + 0.001) as switch,
        switch.makefile("rb") as replies,
    ):
        switch.sendall(
            _message(_HELLO)
            + _message(_PACKET_OUT, start + action + frame)
            + _message(_BARRIER)
        )
        while len(header := replies.read(_HEADER.size)) == _HEADER.size:
            _, kind, size, _ = _HEADER.unpack(header)
            body = replies.read(size - _HEADER.size)
            if kind == _BARRIER_REPLY:
                return
            if kind == _ERROR:
                raise OSError(f"OpenFlow error {body[:4].hex()}")
    raise ConnectionResetError("ovs-vswitchd closed the connection")


def _message(kind: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body

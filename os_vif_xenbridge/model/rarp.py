# SPDX-License-Identifier: Apache-2.0
"""The frame that tells the network where a MAC address is. No I/O."""

from __future__ import annotations

import struct
from typing import NamedTuple

_ETH_P_IP = 0x0800
_ETH_P_RARP = 0x8035
_ETH_P_8021Q = 0x8100
_ETHERNET = 1
_REVERSE_REQUEST = 3
_MIN_FRAME_BYTES = 60


class Source(NamedTuple):
    mac: str
    vlan: int = 0
    """The guest's VLAN, for a trunk's subport."""


def frame(mac: str, vlan: int = 0) -> bytes:
    """Return a RARP broadcast.

    It needs no IP address, port security lets it out, and OVN opens a
    migration's target only for this kind of frame.
    """
    source = bytes.fromhex(mac.replace(":", ""))
    tag = struct.pack("!HH", _ETH_P_8021Q, vlan) if vlan else b""
    header = b"\xff" * 6 + source + tag + struct.pack("!H", _ETH_P_RARP)
    kinds = struct.pack("!HHBBH", _ETHERNET, _ETH_P_IP, 6, 4, _REVERSE_REQUEST)
    addresses = struct.pack("6s4x6s4x", source, source)
    return (header + kinds + addresses).ljust(_MIN_FRAME_BYTES, b"\0")

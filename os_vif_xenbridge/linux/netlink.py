# SPDX-License-Identifier: Apache-2.0
"""The netlink requests that the caller's own process makes.

They use a plain socket. From 0.9 on, pyroute2 runs an asyncio loop in each
call, and two green threads cannot both do that (Launchpad bug 2109396).
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import errno
import os
import socket
import struct
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline

_RTM_NEWLINK = 16
_RTM_GETLINK = 18
_NLM_F_REQUEST = 1
_IFLA_IFNAME = 3
_RTMGRP_LINK = 1
_NETLINK_NETFILTER = 12
_NFTABLES_GROUP = 1 << 6
_IFF_LOWER_UP = 0x10000
_MAX_EVENT_BYTES = 1 << 16
_EVENT_BUFFER_BYTES = 1 << 22
_HEADER = struct.Struct("IHHII")
_LINK = struct.Struct("BxHiII")
_NAME = struct.Struct("HH16s")
_ATTRIBUTE = struct.Struct("HH")
_ERROR = struct.Struct("i")


def ifindex(device: str) -> int | None:
    """Return a device's ifindex, or None if it does not exist.

    The kernel answers only after any running change to a device is complete.
    """
    body = _LINK.pack(socket.AF_UNSPEC, 0, 0, 0, 0)
    body += _NAME.pack(_NAME.size, _IFLA_IFNAME, os.fsencode(device))
    size = _HEADER.size + len(body)
    header = _HEADER.pack(size, _RTM_GETLINK, _NLM_F_REQUEST, 1, 0)
    with _reporting(f"look up {device}"), _open() as route:
        route.send(header + body)
        # The reply is queued by the time that send() returns.
        reply = route.recv(_HEADER.size + _LINK.size)
        if _HEADER.unpack_from(reply)[1] == _RTM_NEWLINK:
            return int(_LINK.unpack_from(reply, _HEADER.size)[2])
        code = -_ERROR.unpack_from(reply, _HEADER.size)[0]
        if code != errno.ENODEV:
            raise OSError(code, os.strerror(code))
    return None


class Watch:
    """Waits until any device changes. Read the state after each `wait`."""

    def __init__(self) -> None:
        self._events: socket.socket | None = None

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._events:
            self._events.close()

    def wait(self, deadline: Deadline) -> None:
        with _reporting("follow link events"):
            if self._events is None:
                # Most callers never wait, so subscribe only now, and return
                # at once: the change may have come since the caller looked.
                self._events = _open()
                self._events.bind((0, _RTMGRP_LINK))
                return
            patience = deadline.remaining()
            while _take_event(self._events, patience):
                if deadline.expired():
                    break
                patience = 0


class LinkEvent(NamedTuple):
    device: str
    has_carrier: bool


class LinkEvents:
    """Reports each change of a device, from the moment that it is made."""

    def __init__(self) -> None:
        with _reporting("follow link events"):
            self._events = _open()
            self._events.setsockopt(
                socket.SOL_SOCKET, socket.SO_RCVBUF, _EVENT_BUFFER_BYTES
            )
            self._events.bind((0, _RTMGRP_LINK))

    def close(self) -> None:
        self._events.close()

    def read(self, deadline: Deadline) -> LinkEvent | None:
        """Wait for a change. Raise if events were lost."""
        with _reporting("follow link events"):
            self._events.settimeout(deadline.remaining() + 0.001)
            try:
                event = self._events.recv(_MAX_EVENT_BYTES)
            except TimeoutError:
                return None
        family, _, _, flags, _ = _LINK.unpack_from(event, _HEADER.size)
        # A bridge reports its ports too, in its own family. There a deletion
        # only means that the port has left.
        exists = _HEADER.unpack_from(event)[1] == _RTM_NEWLINK
        exists |= family != socket.AF_UNSPEC
        return LinkEvent(
            _name_in(event), exists and bool(flags & _IFF_LOWER_UP)
        )


class RuleEvents:
    """Reports changes in nftables, where most hosts keep iptables' rules."""

    def __init__(self) -> None:
        with _reporting("follow iptables"):
            self._events = _open(_NETLINK_NETFILTER)
            self._events.setblocking(False)
            self._events.bind((0, _NFTABLES_GROUP))

    def close(self) -> None:
        self._events.close()

    def have_named(self, chain: str) -> bool:
        """Return True if the chain may have changed since the last call."""
        has_changed = False
        with _reporting("follow iptables"):
            while True:
                try:
                    event = self._events.recv(_MAX_EVENT_BYTES)
                except BlockingIOError:
                    return has_changed
                except OSError as error:
                    if error.errno != errno.ENOBUFS:
                        raise
                    return True
                has_changed |= chain.encode() in event


def _name_in(event: bytes) -> str:
    offset = _HEADER.size + _LINK.size
    while True:
        size, kind = _ATTRIBUTE.unpack_from(event, offset)
        if kind == _IFLA_IFNAME:
            name = event[offset + _ATTRIBUTE.size : offset + size]
            return os.fsdecode(name.rstrip(b"\0"))
        offset += (size + 3) & ~3


def _take_event(events: socket.socket, patience: float) -> bool:
    events.settimeout(patience)
    try:
        events.recv(1)
    except (TimeoutError, BlockingIOError):
        return False
    except OSError as error:
        # Lost events also mean that something has changed.
        if error.errno != errno.ENOBUFS:
            raise
    return True


def _open(protocol: int = socket.NETLINK_ROUTE) -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)


@contextlib.contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise exceptions.UnavailableError(
            f"cannot {action} through netlink: {error.strerror}"
        ) from error

# SPDX-License-Identifier: Apache-2.0
"""Read network devices as neutron's agent does. Needs no privileges."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
import enum
import errno
import fcntl
import os
import socket
import struct
from typing import TypeVar

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming

T = TypeVar("T")

IFF_UP = 0x1
IFF_NOARP = 0x80
_IFF_PROMISC = 0x100
IFF_MULTI_QUEUE = 0x100

IPV6_OFF = "/proc/sys/net/ipv6/conf/{}/disable_ipv6"
RP_FILTER = "/proc/sys/net/ipv4/conf/{}/rp_filter"

IPTABLES = ("iptables", "ip6tables")

_NET = "/sys/class/net"
_SIOCGIFADDR = 0x8915
_BR_STATE_DISABLED = "0"
# A device that is being deleted keeps its files a while, but they fail.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.EINVAL)


class Type(str, enum.Enum):
    BRIDGE = "a Linux bridge"
    VETH = "a veth"
    TAP = "a tap"
    MULTIQUEUE_TAP = "a multiqueue tap"
    OTHER = "a device"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Link:
    """A device as it was found."""

    name: str
    ifindex: int
    kind: Type
    address: str
    alias: str
    mtu: int
    up: bool
    arp: bool
    ipv6: bool
    rp_filter: bool
    promiscuous: bool = False
    ipv4_address: str = ""
    group: int = 0
    peer: int = 0
    """The ifindex of a veth's other end."""
    bridge: str = ""
    """The Linux bridge that it is a port of."""
    in_use: bool = False
    """Whether a process holds the tap open."""
    members: tuple[str, ...] = ()
    """The ports of an interim bridge."""
    group_fwd_mask: int = 0
    ageing_time: int = 0
    stp: bool = False
    multicast_snooping: bool = False
    calls_iptables: bool = False
    """The bridge calls iptables whatever the host's sysctls say."""


def names() -> list[str]:
    try:
        return os.listdir(_NET)
    except OSError as error:
        raise _unreadable(_NET, error) from error


def inodes() -> dict[str, int]:
    """Return each device's, which tells it from an earlier one of its name."""
    try:
        with os.scandir(_NET) as entries:
            return {entry.name: entry.inode() for entry in entries}
    except OSError as error:
        raise _unreadable(_NET, error) from error


def is_up(device: str) -> bool | None:
    """Return None if there is no such device."""
    flags = attribute(device, "flags")
    return bool(int(flags, 0) & IFF_UP) if flags else None


def members(bridge: str) -> list[str]:
    """Return a bridge's ports, without the tap that announces its guest."""
    ports = _unless_gone(os.listdir, f"{_NET}/{bridge}/brif") or ()
    passing = naming.announcing_tap_name(bridge.removeprefix("xbr"))
    return sorted(port for port in ports if port != passing)


def attribute(device: str, name: str) -> str | None:
    """Return one of a device's files, or None if either is not there."""
    return read(f"{_NET}/{device}/{name}")


def read(path: str) -> str | None:
    return _unless_gone(_read, path)


def ifindex(device: str) -> int | None:
    text = attribute(device, "ifindex")
    return int(text) if text else None


def mtu(device: str) -> int | None:
    text = attribute(device, "mtu")
    return int(text) if text else None


def first_seen(device: str) -> float:
    """Return when the device was first read in sysfs, as a plug does."""
    status = _unless_gone(os.stat, f"{_NET}/{device}")
    return status.st_mtime if status else 0


def bridge_of(device: str) -> str:
    target = _unless_gone(os.readlink, f"{_NET}/{device}/brport/bridge")
    return os.path.basename(target or "")


def has_master(device: str) -> bool:
    """Return True if it is on a Linux bridge or the OVS kernel datapath."""
    return os.path.islink(f"{_NET}/{device}/master")


def is_disabled_port(device: str) -> bool:
    """Return True if its bridge has not noticed the carrier yet."""
    return attribute(device, "brport/state") == _BR_STATE_DISABLED


def link(device: str) -> Link | None:
    """Read a device. Read again if it is replaced meanwhile."""
    while (index := ifindex(device)) is not None:
        found = _link(device, index)
        if ifindex(device) == index:
            return found
    return None


def _link(device: str, index: int) -> Link:
    def number(name: str) -> int:
        return int(attribute(device, name) or "0", 0)

    peer = number("iflink")
    kind = Type.VETH if peer != index else _kind(device)
    is_bridge = kind is Type.BRIDGE
    is_interim = is_bridge and device.startswith("xbr")
    is_tap = kind in (Type.TAP, Type.MULTIQUEUE_TAP)
    # These two show how far the set-up has come. Read them before the flags,
    # so that the flags are not older.
    group = number("netdev_group")
    alias = attribute(device, "ifalias") or ""
    flags = number("flags")
    return Link(
        name=device,
        ifindex=index,
        kind=kind,
        address=attribute(device, "address") or "",
        alias=alias,
        mtu=number("mtu"),
        up=bool(flags & IFF_UP),
        arp=not flags & IFF_NOARP,
        ipv6=read(IPV6_OFF.format(device)) == "0",
        rp_filter=read(RP_FILTER.format(device)) != "0",
        promiscuous=bool(flags & _IFF_PROMISC),
        ipv4_address=ipv4_address(device),
        group=group,
        peer=peer if kind is Type.VETH else 0,
        bridge="" if is_bridge else bridge_of(device),
        in_use=is_tap and bool(number("carrier")),
        members=tuple(members(device)) if is_interim else (),
        group_fwd_mask=number("bridge/group_fwd_mask") if is_interim else 0,
        ageing_time=number("bridge/ageing_time") if is_bridge else 0,
        stp=is_bridge and bool(number("bridge/stp_state")),
        multicast_snooping=(
            is_bridge and bool(number("bridge/multicast_snooping"))
        ),
        calls_iptables=is_bridge
        and all(number(f"bridge/nf_call_{each}") for each in IPTABLES),
    )


def _kind(device: str) -> Type:
    if attribute(device, "bridge/bridge_id"):
        return Type.BRIDGE
    if flags := attribute(device, "tun_flags"):
        is_multiqueue = int(flags, 0) & IFF_MULTI_QUEUE
        return Type.MULTIQUEUE_TAP if is_multiqueue else Type.TAP
    return Type.OTHER


def ipv4_address(device: str) -> str:
    """Return the device's first address, for which sysfs has no file."""
    request = struct.pack("40s", os.fsencode(device))
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            reply = fcntl.ioctl(handle.fileno(), _SIOCGIFADDR, request)
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.ENODEV):
            return ""
        raise _unreadable(f"the address of {device}", error) from error
    return socket.inet_ntoa(reply[20:24])


def _read(path: str) -> str:
    # A check of 500 NICs reads 30,000 files; open() would double its time.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


def _unless_gone(reader: Callable[[str], T], path: str) -> T | None:
    try:
        return reader(path)
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise _unreadable(path, error) from error


def _unreadable(what: str, error: OSError) -> exceptions.UnavailableError:
    return exceptions.UnavailableError(f"cannot read {what}: {error.strerror}")

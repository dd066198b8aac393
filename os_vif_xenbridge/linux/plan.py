# SPDX-License-Identifier: Apache-2.0
"""The kernel devices that a NIC should have, against those found. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
import dataclasses
import enum
from typing import Any

from os_vif_xenbridge import backend, exceptions, marks, wiring
from os_vif_xenbridge.linux.sysfs import Link, Type

LONGEST_ALIAS = 254
"""The kernel takes 255 bytes, and pyroute2 spends one on a NUL."""

UNFINISHED = 0x78627200
"""The device group of a shared bridge between its creation and going up.

It cannot have a birthmark: neutron may move the host's address to it, and
each host's bridge would then answer with the same MAC address.
"""

_TAPS = {
    wiring.Create.TAP: Type.TAP,
    wiring.Create.MULTIQUEUE_TAP: Type.MULTIQUEUE_TAP,
}
_LABELS = {
    "address": "MAC address",
    "ageing_time": "ageing time",
    "alias": "mark",
    "arp": "ARP",
    "ipv4_address": "IPv4 address",
    "ipv6": "IPv6",
    "mtu": "MTU",
    "multicast_snooping": "multicast snooping",
    "stp": "STP",
}


@dataclasses.dataclass(frozen=True)
class Device:
    """A device of the port's own, as it should be."""

    name: str
    kind: Type
    peer: str = ""
    bridge: str = ""
    """Empty for a bridge, and for what Open vSwitch takes as a port."""


class Fix(enum.Enum):
    CREATE = enum.auto()
    SET = enum.auto()
    REMOVE = enum.auto()
    REFUSE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Fault:
    """A difference, and what a plug does about it."""

    device: str
    fix: Fix
    difference: backend.Difference
    setting: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def devices(nic: wiring.Wiring) -> list[Device]:
    """Return the port's own devices, in the order of setting them up."""
    wanted = []
    if nic.kind is wiring.Kind.OVS:
        if nic.link_type is wiring.LinkType.VETH:
            wanted += _veth(nic.inner_end, "", nic.uplink, "")
        if nic.create in _TAPS:
            wanted.append(Device(nic.vif_name, _TAPS[nic.create]))
        return wanted
    wanted.append(Device(nic.interim_bridge, Type.BRIDGE))
    if nic.kind is wiring.Kind.HYBRID:
        wanted.append(Device(nic.linux_bridge, Type.BRIDGE))
        wanted += _veth(nic.hybrid_end, nic.linux_bridge, nic.uplink, "")
    return wanted + _veth(
        nic.inner_end, nic.interim_bridge, nic.vif_name, nic.linux_bridge
    )


def _veth(one: str, its: str, other: str, others: str) -> list[Device]:
    return [
        Device(one, Type.VETH, peer=other, bridge=its),
        Device(other, Type.VETH, peer=one, bridge=others),
    ]


def shared_bridge(nic: wiring.Wiring) -> str:
    """Return the network's bridge, which is neutron's whoever made it."""
    return nic.linux_bridge if nic.kind is wiring.Kind.LINUX_BRIDGE else ""


def alias(nic: wiring.Wiring) -> str:
    """Return the mark, less the VM's name if that would not fit."""
    mark = marks.encode(nic)
    if len(mark) > LONGEST_ALIAS:
        return marks.encode(dataclasses.replace(nic, instance_name=""))
    return mark


def is_ours(port_id: str, name: str, mark: str, address: str) -> bool:
    """Go by the mark, or by the birthmark if there is no legible one."""
    return marks.owner(mark) == port_id or (
        marks.owner(mark) is None
        and address == wiring.birthmark(port_id, name)
    )


def owns(port_id: str, link: Link) -> bool:
    return is_ours(port_id, link.name, link.alias, link.address)


def is_local_port(port_id: str, link: Link) -> bool:
    """Say whether ``xbr<id>`` is an OVS interim bridge's own device.

    ovs-vswitchd makes it promiscuous first, and may die before it has set
    the birthmark.
    """
    is_newborn = (
        link.kind is Type.TAP
        and link.promiscuous
        and not (link.up or link.alias)
    )
    return is_newborn or link.address == wiring.local_port_mac(port_id)


def is_local_tap(port_id: str, link: Link) -> bool:
    """Only the userspace datapath's kind can be deleted through netlink."""
    return link.kind is Type.TAP and is_local_port(port_id, link)


def recorded(port_id: str, aliases: Iterable[str]) -> wiring.Wiring | None:
    """Return the wiring in the first of the port's marks that is whole."""
    for mark in aliases:
        if marks.owner(mark) == port_id:
            marks.require_known_format(mark)
            try:
                return marks.decode(mark)
            except exceptions.ConflictError:
                continue
    return None


def compare(nic: wiring.Wiring, found: Mapping[str, Link]) -> list[Fault]:
    """Return every fault, given the port's devices and those it names."""
    wanted = devices(nic)
    faults = [f for each in wanted for f in _device_faults(nic, each, found)]
    if shared := shared_bridge(nic):
        faults += _shared_bridge_faults(nic, found.get(shared))
    for name in sorted(found.keys() - {each.name for each in wanted}):
        link = found[name]
        # A tap that a guest has open stays until the unplug.
        if owns(nic.port_id, link) and not link.in_use:
            was = f"{link.kind.value} of an earlier wiring"
            faults.append(_fault(name, Fix.REMOVE, "none", was))
    return faults


def _device_faults(
    nic: wiring.Wiring, device: Device, found: Mapping[str, Link]
) -> Iterator[Fault]:
    name, wanted = device.name, device.kind.value
    link = found.get(name)
    if link is None:
        yield _fault(name, Fix.CREATE, wanted, "none")
    elif not owns(nic.port_id, link):
        remedy = "remove or rename it"
        yield _fault(name, Fix.REFUSE, wanted, _stranger(link), remedy)
    elif later := _later_format(link):
        remedy = "upgrade os-vif-xenbridge"
        yield _fault(
            name, Fix.REFUSE, "a mark of a known format", later, remedy
        )
    elif link.kind is not device.kind and link.in_use:
        busy = f"{link.kind.value} in use"
        yield _fault(name, Fix.REFUSE, wanted, busy, "stop the guest first")
    elif link.kind is not device.kind:
        yield _fault(name, Fix.REMOVE, wanted, link.kind.value)
    elif device.peer and not _are_peers(link, found.get(device.peer)):
        yield _fault(name, Fix.REMOVE, f"peer {device.peer}", "another")
    elif name == nic.uplink and shared_bridge(nic) and _was_set_down(link):
        # This is how the agent disables a port. It looks again only at a new
        # ifindex, so raising this device would enable the port for good.
        yield _fault(name, Fix.REMOVE, "up", "down")
    else:
        yield from _setting_faults(link, _settings(nic, device))


def _settings(nic: wiring.Wiring, device: Device) -> dict[str, Any]:
    """Return the wanted value of each field of `Link` that is ours to set."""
    settings = {
        "up": True,
        "bridge": device.bridge,
        "mtu": nic.mtu,
        # The host must neither answer a guest nor hear one (Launchpad bugs
        # 1302080 and 1825888). On a device that has no address, rp_filter
        # drops IPv4 that is sent straight to the device's MAC address.
        "arp": False,
        "ipv6": False,
        "ipv4_address": "",
        "rp_filter": True,
        "alias": alias(nic),
        "address": wiring.birthmark(nic.port_id, device.name),
    }
    if device.kind is Type.BRIDGE:
        # A bridge that learns can put the guest on the wrong side after a
        # migration (Launchpad bug 1715317), so these only flood.
        settings.update(ageing_time=0, stp=False, multicast_snooping=False)
    return settings


def _setting_faults(link: Link, wanted: Mapping[str, Any]) -> Iterator[Fault]:
    for field, value in wanted.items():
        if (found := getattr(link, field)) != value:
            difference = backend.Difference(
                f"device {link.name}",
                _in_words(field, value),
                _in_words(field, found),
                harmless=field in ("alias", "address"),
            )
            yield Fault(link.name, Fix.SET, difference, {field: value})


def _shared_bridge_faults(
    nic: wiring.Wiring, link: Link | None
) -> Iterator[Fault]:
    name, wanted = nic.linux_bridge, "the network's Linux bridge"
    if link is None:
        yield _fault(name, Fix.CREATE, wanted, "none")
    elif owns(nic.port_id, link):
        return
    elif link.kind is not Type.BRIDGE or marks.owner(link.alias):
        remedy = "correct the VIF's bridge_name, or remove the device"
        yield _fault(name, Fix.REFUSE, wanted, _stranger(link), remedy)
    elif link.group == UNFINISHED:
        yield _fault(name, Fix.SET, wanted, "it half made")
    elif not link.up:
        remedy = "it is shared, so set it up yourself"
        yield _fault(name, Fix.REFUSE, "up", "down", remedy)


def _fault(
    device: str, fix: Fix, wanted: str, found: str, remedy: str = ""
) -> Fault:
    difference = backend.Difference(f"device {device}", wanted, found, remedy)
    return Fault(device, fix, difference)


def _are_peers(link: Link, other: Link | None) -> bool:
    return other is not None and other.ifindex == link.peer


def _was_set_down(link: Link) -> bool:
    """One request marks a device and raises it, so a marked one was up."""
    return not link.up and marks.owner(link.alias) is not None


def _later_format(link: Link) -> str:
    try:
        if marks.owner(link.alias):
            marks.require_known_format(link.alias)
    except exceptions.ConflictError:
        return link.alias.partition(" ")[0]
    return ""


def _stranger(link: Link) -> str:
    if owner := marks.owner(link.alias):
        return f"{link.kind.value} of port {owner}"
    return f"{link.kind.value} that is not ours"


def _in_words(field: str, value: object) -> str:
    label = _LABELS.get(field, field)
    if field == "up":
        return "up" if value else "down"
    if isinstance(value, bool):
        return f"{label} {'on' if value else 'off'}"
    if value == "":
        return f"no {label}"
    return f"{label} {value!r}" if field == "alias" else f"{label} {value}"

# SPDX-License-Identifier: Apache-2.0
"""Compare the kernel devices of a NIC with its wiring. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
import dataclasses
import enum
from typing import Any

from os_vif_xenbridge.linux.sysfs import Link, Type
from os_vif_xenbridge.model import differences, marks, naming
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.wiring import (
    OPEN,
    SHUT,
    Create,
    Gate,
    Kind,
    LinkType,
    Wiring,
)

MAX_ALIAS_BYTES = 254
"""The kernel takes 255 bytes, and pyroute2 uses one for a NUL."""

UNFINISHED = 0x78627200
"""The device group of a shared bridge between its creation and going up.

It cannot have a derived MAC: neutron may move the host's address to it, and
each host's bridge would then answer with the same MAC address.
"""

INTERIM_GROUP = 0x78627201
HYBRID_GROUP = 0x78627202
SHARED_GROUP = 0x78627203
"""The device groups by which our iptables rules know an interim bridge, a
``qbr…`` with its ``qvo…``, and a shared bridge that we made."""

LINK_LOCAL_GROUPS = 0xFFF8
"""All of 01:80:c2:00:00:0x that a Linux bridge can be told to forward."""

_TAPS = {
    Create.TAP: Type.TAP,
    Create.MULTIQUEUE_TAP: Type.MULTIQUEUE_TAP,
}
_CODES = {"up": Code.DOWN, "mtu": Code.MTU}
# `security_groups` reports what follows from the last two.
_HARMLESS = ("alias", "address", "group_fwd_mask", "group", "calls_iptables")
_LABELS = {
    "address": "MAC address",
    "ageing_time": "ageing time",
    "alias": "mark",
    "arp": "ARP",
    "calls_iptables": "nf_call_iptables",
    "group": "device group",
    "ipv4_address": "IPv4 address",
    "ipv6": "IPv6",
    "mtu": "MTU",
    "multicast_snooping": "multicast snooping",
    "stp": "STP",
}


@dataclasses.dataclass(frozen=True)
class Device:
    """The wanted state of one of the port's devices."""

    name: str
    kind: Type
    peer: str = ""
    bridge: str = ""
    """Empty for a bridge, and for what Open vSwitch takes as a port."""


class Action(enum.Enum):
    CREATE = "added"
    SET = "set up"
    REMOVE = "removed"
    REFUSE = "refused"


@dataclasses.dataclass(frozen=True)
class DeviceChange:
    """A difference, and what a plug does about it."""

    device: str
    action: Action
    difference: Difference
    setting: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.action.value} device {self.device}"


def devices(wiring: Wiring) -> list[Device]:
    """Return the port's own devices, in the order of setting them up."""
    wanted = []
    if wiring.kind is Kind.OVS:
        if wiring.link_type is LinkType.VETH:
            wanted += _veth(wiring.inner_end, "", wiring.uplink, "")
        if wiring.create in _TAPS:
            wanted.append(Device(wiring.vif_name, _TAPS[wiring.create]))
        return wanted
    wanted.append(Device(wiring.interim_bridge, Type.BRIDGE))
    if wiring.kind is Kind.HYBRID:
        wanted.append(Device(wiring.linux_bridge, Type.BRIDGE))
        wanted += _veth(
            wiring.hybrid_end, wiring.linux_bridge, wiring.uplink, ""
        )
    return wanted + _veth(
        wiring.inner_end,
        wiring.interim_bridge,
        wiring.vif_name,
        wiring.linux_bridge,
    )


def _veth(one: str, its: str, other: str, others: str) -> list[Device]:
    return [
        Device(one, Type.VETH, peer=other, bridge=its),
        Device(other, Type.VETH, peer=one, bridge=others),
    ]


def shared_bridge(wiring: Wiring) -> str:
    """Return the network's bridge, which belongs to neutron."""
    return wiring.linux_bridge if wiring.kind is Kind.LINUX_BRIDGE else ""


def alias(wiring: Wiring) -> str:
    """Return the mark, without the VM's name if that does not fit."""
    mark = marks.encode(wiring)
    if len(mark) > MAX_ALIAS_BYTES:
        return marks.encode(dataclasses.replace(wiring, instance_name=""))
    return mark


def is_ours(port_id: str, name: str, mark: str, address: str) -> bool:
    """Check the mark, or the derived MAC if there is no readable mark."""
    return marks.owner(mark) == port_id or (
        marks.owner(mark) is None
        and address == naming.derived_mac(port_id, name)
    )


def owns(port_id: str, link: Link) -> bool:
    return is_ours(port_id, link.name, link.alias, link.address)


def is_local_port(port_id: str, link: Link) -> bool:
    """Return True if the link is an OVS interim bridge's local device.

    ovs-vswitchd makes it promiscuous first, and may die before it has set the
    derived MAC.
    """
    is_new = (
        link.kind is Type.TAP
        and link.promiscuous
        and not (link.up or link.alias)
    )
    return is_new or link.address == naming.local_port_mac(port_id)


def is_local_tap(port_id: str, link: Link) -> bool:
    """Return True for a local device that netlink can delete."""
    return link.kind is Type.TAP and is_local_port(port_id, link)


def recorded(port_id: str, aliases: Iterable[str]) -> Wiring | None:
    """Return the wiring from the port's first undamaged mark."""
    own = (mark for mark in aliases if marks.owner(mark) == port_id)
    return next(filter(None, map(marks.decode_if_whole, own)), None)


def gate_of(inner_end: Link | None) -> Gate:
    """A Linux interim bridge's gate is shut while its inner end is down."""
    return SHUT if inner_end and _was_set_down(inner_end) else OPEN


def should_be_up(wiring: Wiring, link: Link) -> bool:
    is_gate = wiring.kind is not Kind.OVS and link.name == wiring.inner_end
    return not is_gate or (wiring.gate or gate_of(link)) == OPEN


def changes(wiring: Wiring, found: Mapping[str, Link]) -> list[DeviceChange]:
    """Return every change, given the port's devices and those it names."""
    wanted = devices(wiring)
    planned = [
        f for each in wanted for f in _device_changes(wiring, each, found)
    ]
    if shared := shared_bridge(wiring):
        planned += _shared_bridge_changes(wiring, found.get(shared))
    for name in sorted(found.keys() - {each.name for each in wanted}):
        link = found[name]
        # A tap that a guest has open stays until the unplug.
        if owns(wiring.port_id, link) and not link.in_use:
            was = f"{link.kind.value} of an earlier wiring"
            planned.append(_change(name, Code.LEFTOVER, "gone", was))
    return planned


def _device_changes(
    wiring: Wiring, device: Device, found: Mapping[str, Link]
) -> Iterator[DeviceChange]:
    name, wanted = device.name, device.kind.value
    link = found.get(name)
    if link is None:
        yield _change(name, Code.MISSING, wanted, "missing")
    elif not owns(wiring.port_id, link):
        remedy = "remove or rename it"
        yield _change(
            name, Code.NAME_TAKEN, wanted, _describe_foreign(link), remedy
        )
    elif later := marks.later_format(link.alias):
        yield DeviceChange(name, Action.REFUSE, later)
    elif change := _former_instance_change(wiring, link):
        yield change
    elif link.kind is not device.kind and link.in_use:
        busy = f"{link.kind.value} in use"
        yield _change(
            name, Code.WRONG_TYPE, wanted, busy, "stop the guest first"
        )
    elif link.kind is not device.kind:
        yield _change(name, Code.WRONG_TYPE, wanted, link.kind.value)
    elif device.peer and not _are_peers(link, found.get(device.peer)):
        yield _change(
            name, Code.WRONG_TYPE, f"the peer of {device.peer}", "another's"
        )
    elif (
        name == wiring.uplink and shared_bridge(wiring) and _was_set_down(link)
    ):
        # The agent disables a port this way, and checks it again only if the
        # ifindex changes. So replace the device instead of setting it up.
        yield _change(name, Code.DOWN, "up", "down")
    else:
        yield from _setting_changes(link, _settings(wiring, device, link))


def _former_instance_change(wiring: Wiring, link: Link) -> DeviceChange | None:
    holder = marks.former_instance(link.alias, wiring)
    running = [name for name in link.members if name != wiring.inner_end]
    running += [link.name] if link.in_use else []
    if holder and running:
        difference = differences.other_instance(wiring, holder, running)
        return DeviceChange(link.name, Action.REFUSE, difference)
    if holder and link.name == wiring.interim_bridge:
        # gc takes the port's age from this device, so it must be new.
        was = f"left by instance {holder}"
        return _change(link.name, Code.LEFTOVER, "new", was)
    return None


def _settings(wiring: Wiring, device: Device, link: Link) -> dict[str, Any]:
    """Return the wanted value of each field of `Link` that is ours to set."""
    settings = {
        "up": should_be_up(wiring, link),
        "bridge": device.bridge,
        "mtu": wiring.mtu,
        # The host must neither answer a guest nor hear one (Launchpad bugs
        # 1302080 and 1825888). On a device that has no address, rp_filter
        # drops IPv4 that is sent straight to the device's MAC address.
        "arp": False,
        "ipv6": False,
        "ipv4_address": "",
        "rp_filter": True,
        "alias": alias(wiring),
        "address": naming.derived_mac(wiring.port_id, device.name),
    }
    if device.kind is Type.BRIDGE:
        # A bridge that learns can put the guest on the wrong side after a
        # migration (Launchpad bug 1715317), so these only flood.
        settings.update(ageing_time=0, stp=False, multicast_snooping=False)
    if device.name == wiring.interim_bridge:
        settings.update(group_fwd_mask=LINK_LOCAL_GROUPS, group=INTERIM_GROUP)
    elif device.kind is Type.BRIDGE:
        # Security groups then hold even if bridge-nf-call-iptables is 0.
        settings.update(calls_iptables=True, group=HYBRID_GROUP)
    elif device.name == wiring.uplink and wiring.kind is Kind.HYBRID:
        # On the userspace datapath, the host's stack hears this device too.
        settings.update(group=HYBRID_GROUP)
    return settings


def _setting_changes(
    link: Link, wanted: Mapping[str, Any]
) -> Iterator[DeviceChange]:
    for field, value in wanted.items():
        if (found := getattr(link, field)) != value:
            difference = Difference(
                _CODES.get(field, Code.SETTING),
                f"device {link.name}",
                _in_words(field, value),
                _in_words(field, found),
                harmless=field in _HARMLESS,
                is_minor=field in ("ageing_time", "stp", "multicast_snooping")
                or (field == "mtu" and found > value),
            )
            yield DeviceChange(
                link.name, Action.SET, difference, {field: value}
            )


def _shared_bridge_changes(
    wiring: Wiring, link: Link | None
) -> Iterator[DeviceChange]:
    name, wanted = wiring.linux_bridge, "the network's Linux bridge"
    if link is None:
        yield _change(name, Code.MISSING, wanted, "missing")
    elif owns(wiring.port_id, link):
        return
    elif link.kind is not Type.BRIDGE or marks.owner(link.alias):
        remedy = "correct the VIF's bridge_name, or remove the device"
        yield _change(
            name, Code.NAME_TAKEN, wanted, _describe_foreign(link), remedy
        )
    elif link.group == UNFINISHED:
        half_made = Difference(Code.DOWN, f"device {name}", "up", "half made")
        yield DeviceChange(name, Action.SET, half_made)
    elif not link.up:
        remedy = "it is shared, so set it up yourself"
        yield _change(name, Code.DOWN, "up", "down", remedy)


def _change(
    device: str, code: Code, wanted: str, found: str, remedy: str = ""
) -> DeviceChange:
    """Return the change that creates, removes or refuses a device."""
    action = Action.CREATE if code is Code.MISSING else Action.REMOVE
    difference = Difference(code, f"device {device}", wanted, found, remedy)
    return DeviceChange(
        device, Action.REFUSE if remedy else action, difference
    )


def _are_peers(link: Link, other: Link | None) -> bool:
    return other is not None and other.ifindex == link.peer


def _was_set_down(link: Link) -> bool:
    """Return True if someone set the device down after we configured it.

    One request both marks a device and sets its state.
    """
    return not link.up and marks.owner(link.alias) is not None


def _describe_foreign(link: Link) -> str:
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

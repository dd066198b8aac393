# SPDX-License-Identifier: Apache-2.0
"""The wiring that a guest NIC should have. No I/O."""

from __future__ import annotations

import dataclasses
import enum
import re

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming

DEAD_VLAN = 4095
"""Neutron's agent drops this VLAN, and Linux cannot be a member of it."""

DEFAULT_BRIDGE = "br-int"
"""The integration bridge, where nothing names another."""

MIN_MTU = 68
MAX_MTU = 65535

_MAC = re.compile(r"[0-9a-f][02468ace](:[0-9a-f]{2}){5}")
_DEVICE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}")


class Kind(str, enum.Enum):
    OVS = "ovs"
    LINUX_BRIDGE = "linuxbridge"
    HYBRID = "hybrid"

    @classmethod
    def with_bridges(cls, ovs: str | None, linux: str | None) -> Kind:
        if linux is None:
            return cls.OVS
        return cls.HYBRID if ovs else cls.LINUX_BRIDGE

    def serves_as(self, wanted: Kind) -> bool:
        # Every firewall works on a hybrid port.
        return self is wanted or (self, wanted) == (Kind.HYBRID, Kind.OVS)


class LinkType(str, enum.Enum):
    PATCH = "patch"
    VETH = "veth"


class Create(str, enum.Enum):
    """What the port profile asks the plugin to make for the guest."""

    NOTHING = "nothing"
    PORT = "port"
    TAP = "tap"
    MULTIQUEUE_TAP = "multiqueue-tap"


@dataclasses.dataclass(frozen=True)
class Gate:
    """Which of a guest's frames pass the inner end of its link.

    Only a trunk's gate can be partly open, while some subport has no firewall.
    """

    vlans: tuple[int, ...] | None
    """The VLANs that pass, with 0 for untagged frames. None means all."""


OPEN = Gate(None)
SHUT = Gate(())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wiring:
    """All that plug, check and repair need to know of one NIC.

    An instance is always valid: its ids and names are safe to put in a
    query, a mark or a device name as they are.
    """

    kind: Kind
    port_id: str
    instance_id: str
    mac: str
    mtu: int
    iface_id: str
    """The uplink's ``iface-id``. Nearly always the port id."""
    instance_name: str = ""
    """Free text, used to find the VM."""
    integration_bridge: str = ""
    """br-int or a trunk's bridge. The Linux bridge kind has none."""
    linux_bridge: str = ""
    """``brq…`` or ``qbr…``. The OVS kind has none."""
    vif_name: str = ""
    """``tap<id>``: our veth's outer end, or with OVS the guest's device."""
    waiting_bridge: str = ""
    """In a pool that we run: where XAPI puts the guest's devices."""

    link_type: LinkType = LinkType.PATCH
    """How an OVS interim bridge is joined. The other kinds ignore it."""
    isolate: bool = True
    create: Create = Create.NOTHING
    datapath_type: str = ""
    """The datapath that the caller requires, if any. Never stored."""
    bridge_interface: str = ""
    """The host NIC that the caller wants on `linux_bridge`. Never stored."""
    gate: Gate | None = dataclasses.field(default=None, compare=False)
    """None leaves it as it is found. It is not in the mark."""
    has_port_security: bool = dataclasses.field(default=False, compare=False)
    """It is on two hosts, so the proof must be stricter. Never stored."""

    def __post_init__(self) -> None:
        _require(naming.UUID, self.port_id, "port id", "a UUID")
        _require(naming.UUID, self.instance_id, "instance id", "a UUID")
        _require(naming.UUID, self.iface_id, "interface id", "a UUID")
        _require(_MAC, self.mac, "address", "a unicast MAC address")
        if not MIN_MTU <= self.mtu <= MAX_MTU:
            raise exceptions.InvalidVIFError(
                f"MTU {self.mtu} is not between {MIN_MTU} and {MAX_MTU}"
            )
        self._check_names()

    def _check_names(self) -> None:
        is_ovs = self.kind is Kind.OVS
        names = {}
        if self.kind is not Kind.LINUX_BRIDGE:
            names["integration bridge"] = self.integration_bridge
        if not is_ovs:
            names["bridge_name"] = self.linux_bridge
        if not is_ovs or self.vif_name or self.create is not Create.NOTHING:
            names["vif_name"] = self.vif_name
        if self.waiting_bridge:
            names["waiting bridge"] = self.waiting_bridge
        taken = {self.interim_bridge, self.inner_end, _name("xbu", self)}
        if self.kind is Kind.HYBRID:
            taken |= {self.hybrid_end, self.uplink}
        for field, name in names.items():
            _require(_DEVICE_NAME, name, field, _DEVICE_NAME_RULE)
            if name in taken:
                raise exceptions.InvalidVIFError(
                    f"{field} {name!r} is the name of another part of this "
                    "port's wiring"
                )
            taken.add(name)

    @property
    def interim_bridge(self) -> str:
        return _name("xbr", self)

    @property
    def inner_end(self) -> str:
        """The end of the link that is on the interim bridge."""
        return _name("xbi", self)

    @property
    def uplink(self) -> str:
        """The one port that neutron's agent sees."""
        if self.kind is Kind.LINUX_BRIDGE:
            return self.vif_name
        return _name("qvo" if self.kind is Kind.HYBRID else "xbu", self)

    @property
    def hybrid_end(self) -> str:
        """The peer of a hybrid uplink, which is on ``qbr…``."""
        return _name("qvb", self)

    @property
    def path(self) -> list[str]:
        """The names of what a frame crosses, from the guest outward."""
        names = [self.interim_bridge, self.inner_end]
        if self.kind is not Kind.OVS:
            names += [self.vif_name, self.linux_bridge]
        if self.kind is Kind.HYBRID:
            names.append(self.hybrid_end)
        if self.needs_ovs:
            names += [self.uplink, self.integration_bridge]
        return names

    @property
    def is_trunk(self) -> bool:
        return naming.is_trunk_bridge(self.integration_bridge)

    @property
    def needs_ovs(self) -> bool:
        return self.kind is not Kind.LINUX_BRIDGE

    @property
    def needs_netlink(self) -> bool:
        return (
            self.kind is not Kind.OVS
            or self.link_type is LinkType.VETH
            or self.makes_tap
        )

    @property
    def needs_helper(self) -> bool:
        """Return True if only root can read the proof of its firewall."""
        return self.needs_netlink or self.is_trunk

    @property
    def makes_tap(self) -> bool:
        return self.create in (Create.TAP, Create.MULTIQUEUE_TAP)


_DEVICE_NAME_RULE = "a device name of 1 to 15 letters, digits, '_', '.', '-'"


def _require(
    pattern: re.Pattern[str], value: str, field: str, rule: str
) -> None:
    if not pattern.fullmatch(value):
        raise exceptions.InvalidVIFError(f"{field} {value!r} is not {rule}")


def _name(prefix: str, wiring: Wiring) -> str:
    return naming.device_name(prefix, wiring.port_id)

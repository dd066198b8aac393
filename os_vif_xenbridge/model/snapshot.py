# SPDX-License-Identifier: Apache-2.0
"""A host at one moment, in terms that need no back end. No I/O.

`host.Host` has each back end fill in what it knows, and ``ops`` reads it.
"""

from __future__ import annotations

import dataclasses
from dataclasses import field
import enum
from typing import NamedTuple

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.wiring import DEAD_VLAN, Create, Wiring


@dataclasses.dataclass(frozen=True)
class GuestDevice:
    """A guest's device that exists. A dead OVS row is not one."""

    name: str
    mtu: int | None
    instance_id: str = ""
    """From the toolstack, like the next two. Empty if unknown."""
    instance_name: str = ""
    mac: str = ""
    is_up: bool | None = None
    has_carrier: bool | None = None
    domain_uuid: str = ""
    """The UUID of its Xen domain, which need not be its instance's."""
    backend: str = ""
    """Its NIC's path in xenstore."""


class AgentFirewall(NamedTuple):
    """How neutron enforces security groups on this host's OVS ports."""

    needs_hybrid: bool
    evidence: str


@dataclasses.dataclass(frozen=True)
class Uplink:
    """The port on the integration bridge that neutron wires."""

    name: str
    vlan: int | None = None
    """Its tag, unless OVN has bound it and so ignores that."""
    needs_no_tag: bool = False
    """OVN has bound it, or it is on a trunk bridge."""

    @property
    def is_wired(self) -> bool:
        return self.vlan != DEAD_VLAN and (
            self.needs_no_tag or bool(self.vlan)
        )


class Sender(NamedTuple):
    """The source of a frame. With no IPv4 address, of a DHCP request."""

    mac: str
    address: str = ""

    def __str__(self) -> str:
        return f"{self.address} at {self.mac}" if self.address else self.mac


class Trace(NamedTuple):
    """What a bridge would do with a frame."""

    bridge: str
    is_forwarded: bool
    where: str = ""


class Layout(enum.Enum):
    """How a NIC reaches neutron without us."""

    DIRECT = enum.auto()
    """Its devices are on an integration bridge."""
    LINUX_BRIDGE = enum.auto()
    """They are on neutron's ``brq…`` or ``qbr…``."""
    PATCHED = enum.auto()
    """They are on another driver's bridge, which has a patch to br-int."""
    PER_PORT_BRIDGE = enum.auto()
    """The same, and os-vif's ``ovs`` plugin is that driver."""
    HYBRID = enum.auto()
    """Another driver's bridge leads to a ``qbr…``."""


@dataclasses.dataclass(kw_only=True)
class Stray:
    """A guest's NIC that is not behind an interim bridge."""

    layout: Layout
    devices: list[str]
    bridge: str
    integration_bridge: str = ""
    port_ids: set[str] = field(default_factory=set)
    """Every neutron port that some record assigns it to."""
    mac: str = ""
    instance_id: str = ""
    instance_name: str = ""
    mtu: int | None = None
    vif_name: str = ""
    """The name that the toolstack was told to use, if Xen chose none."""
    is_under_xapi: bool = False
    guest_devices: list[GuestDevice] = field(default_factory=list)
    """What is known of `devices`."""
    uplinks: list[Uplink] = field(default_factory=list)
    """Its own devices, or the other driver's port."""
    is_known_by_mac: bool = False
    """Its port was found in neutron by its MAC address."""
    doubt: str = ""
    """Why its port could not be found in neutron."""
    needs_hybrid: str = ""
    """The evidence that a plain OVS port would have no security groups."""

    @property
    def port_id(self) -> str | None:
        return min(self.port_ids, default=None)

    @property
    def is_exposed(self) -> bool:
        """Return True if neutron sees the guest's devices directly."""
        return self.layout in (Layout.DIRECT, Layout.LINUX_BRIDGE)

    def __str__(self) -> str:
        return f"{', '.join(self.devices) or 'an old link'} on {self.bridge}"


@dataclasses.dataclass
class Nic:
    """A port's wiring, and what is found in and around it."""

    wiring: Wiring
    stray: Stray | None = None
    """What it would replace, in the dry run of an adoption."""
    differences: list[Difference] = field(default_factory=list)
    """What a plug would fix or refuse."""
    devices: list[GuestDevice] = field(default_factory=list)
    """The guest's devices on the interim bridge."""
    unbridged: list[GuestDevice] = field(default_factory=list)
    """The guest's devices that are on no bridge. A plug attaches them."""
    elsewhere: list[GuestDevice] = field(default_factory=list)
    """The devices on other OVS bridges that carry the port's id."""
    stale: list[str] = field(default_factory=list)
    """Devices that seem to be the guest's, but belong to another guest."""
    absent: list[str] = field(default_factory=list)
    """Rows that have an ofport, though the kernel shows no guest on them."""
    faults: list[Difference] = field(default_factory=list)
    """What only `host.Host.inspect` or neutron can show."""
    wanted: Wiring | None = None
    """The wiring that neutron now asks for, if that is another one."""
    is_disabled: bool = False
    """Neutron says that the port is administratively down."""
    uplink: Uplink | None = None
    uplink_is_down: bool = False
    is_filtered: bool = False
    """Neutron's iptables rules are seen to name its ``tap<id>``."""
    has_limit_on_patch: bool = False
    has_mirror_on_patch: bool = False
    local_port_is_up: bool = False
    plugged_at: float = 0
    """When its instance got the wiring, or later; 0 if unknown."""
    has_vm: bool = False
    """XAPI has a VM for its instance."""
    has_vif: bool = False
    """Some VM of the pool has a VIF on its network."""
    is_running: bool = False
    """XAPI runs its VM on this host, with such a VIF."""
    is_elsewhere: bool = False
    """Its VM is live on another member of the pool."""

    @property
    def vlan(self) -> int | None:
        return self.uplink.vlan if self.uplink else None

    @property
    def is_in_use(self) -> bool:
        """Return True if a guest runs on the port, even with no network."""
        return bool(self.all_devices or self.is_running)

    @property
    def is_under_nova(self) -> bool:
        """Return True if nova plugged the port, and so controls its kind."""
        return self.wiring.create is not Create.NOTHING or any(
            naming.is_guest_device_name(each.name) for each in self.all_devices
        )

    @property
    def all_devices(self) -> list[GuestDevice]:
        """Return the guest's devices, on the interim bridge or off it."""
        return [*self.devices, *self.unbridged]

    @property
    def user(self) -> str:
        """Name the guest that runs on the port, for a message."""
        names = ", ".join(device.name for device in self.all_devices)
        if names and self.name:
            return f"{names} of guest {self.name}"
        return names or f"guest {self.name or self.wiring.instance_id}"

    @property
    def name(self) -> str:
        """Return the guest's name, from its devices or else from the mark."""
        names = (d.instance_name for d in self.all_devices)
        return next(filter(None, names), self.wiring.instance_name)

    @property
    def device_names(self) -> list[str]:
        return [device.name for device in self.devices]


@dataclasses.dataclass(kw_only=True)
class HostSnapshot:
    integration_bridge: str | None = None
    """Where to look for strays. None if only `nics` are of interest."""
    is_remote: bool = False
    has_ovs: bool = False
    has_xapi: bool = False
    nics: dict[str, Nic] = field(default_factory=dict)
    """By port id, like the next two."""
    unreadable: dict[str, Difference] = field(default_factory=dict)
    """The ports that have no mark that we can read."""
    unused_networks: dict[str, float] = field(default_factory=dict)
    """When each XAPI network of ours that has no VIF was made."""
    strays: list[Stray] = field(default_factory=list)
    unbridged: list[str] = field(default_factory=list)
    """Xen devices that are up, on no bridge, and of no plugged port."""
    datapaths: dict[str, str] = field(default_factory=dict)
    """The datapath type of each OVS bridge."""
    fails_open: bool = False
    """With no controller, the integration bridge is a plain switch."""
    ovs_ports: set[str] = field(default_factory=set)
    vswitchd_fault: str = ""
    """Why it did not answer. `host.Host.inspect` sets these three."""
    flowless: set[str] = field(default_factory=set)
    """The integration bridges that have no flows."""
    flows_unseen: str = ""
    """Why no bridge's flows could be read."""
    neutron_faults: list[Difference] = field(default_factory=list)
    """What neutron shows to be wrong with the whole host."""

    @property
    def wirings(self) -> dict[str, Wiring]:
        return {port_id: nic.wiring for port_id, nic in self.nics.items()}

    @property
    def port_ids(self) -> list[str]:
        return sorted({*self.nics, *self.unreadable})

# SPDX-License-Identifier: Apache-2.0
"""A host at one moment, in terms that need no back end. No I/O.

`host.Host` has each back end fill in what it knows.
"""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
from dataclasses import field
import enum
from typing import Any, NamedTuple

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.proof import Manager, Proof
from os_vif_xenbridge.model.wiring import DEAD_VLAN, OPEN, Create, Gate, Wiring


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
    bridge_key: str = ""
    """The value of ``bridge=`` in its NIC's configuration."""


@dataclasses.dataclass(frozen=True)
class Uplink:
    """The port on the integration bridge that neutron wires."""

    name: str
    vlan: int | None = None
    """Its tag, unless OVN has bound it and so ignores that."""
    needs_no_tag: bool = False
    """OVN has bound it, or it is on a trunk bridge."""
    network_type: str = ""
    """As neutron's agent has noted it on the port."""

    @property
    def is_wired(self) -> bool:
        return self.vlan != DEAD_VLAN and (
            self.needs_no_tag or bool(self.vlan)
        )


class OvsChanges(NamedTuple):
    """What has changed in OVSDB since it was last asked."""

    port_ids: frozenset[str] = frozenset()
    is_shared: bool = False
    """The change may concern any port, as that of br-int or a mirror does."""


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
    tables: frozenset[int] = frozenset()
    """Those that a dropped frame has visited."""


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class OtherDevices:
    """The devices that concern a port, and do not work on its bridge."""

    unbridged: Sequence[GuestDevice] = ()
    """The guest's devices that are on no bridge. A plug attaches them."""
    elsewhere: Sequence[GuestDevice] = ()
    """The devices on other OVS bridges that carry the port's id."""
    stale: Sequence[str] = ()
    """Devices that seem to be the guest's, but belong to another guest."""
    absent: Sequence[str] = ()
    """Rows that have an ofport, though the kernel shows no guest on them."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinkState:
    """The state of the link from the interim bridge to neutron's bridge."""

    uplink: Uplink | None = None
    manager: Manager | None = None
    gate: Gate = OPEN
    is_patch_under_ovn: bool = False
    uplink_is_down: bool = False
    local_port_is_up: bool = False
    has_limit_on_patch: bool = False
    has_mirror_on_patch: bool = False
    is_hidden_from_mirror: bool = False
    """The dead VLAN, which OVN ignores, keeps a mirror from the uplink."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class XapiState:
    """What XAPI knows of a port's VM."""

    has_vm: bool = False
    has_vif: bool = False
    """Some VM of the pool has a VIF on the port's network."""
    runs_here: bool = False
    """The VM runs on this host, with such a VIF."""


@dataclasses.dataclass(frozen=True)
class Nic:
    """A port's wiring, and what is found in and around it."""

    wiring: Wiring
    devices: Sequence[GuestDevice] = ()
    """The guest's devices on the interim bridge."""
    others: OtherDevices = OtherDevices()
    link: LinkState = LinkState()
    xapi: XapiState = XapiState()
    plugged_at: float = 0
    """When its instance got the wiring, or later; 0 if unknown."""
    differences: Sequence[Difference] = ()
    """What a plug would fix or refuse."""
    faults: Sequence[Difference] = ()
    """What only `host.Host.inspect` can show."""
    proof: Proof | None = None
    """None if it was not read."""

    @property
    def vlan(self) -> int | None:
        return self.link.uplink.vlan if self.link.uplink else None

    @property
    def is_in_use(self) -> bool:
        """Return True if a guest runs on the port, even with no network."""
        return bool(self.all_devices or self.xapi.runs_here)

    def belongs_to_nova(self, server_id: str = "") -> bool:
        """Return True if nova plugs the port, and so controls its wiring.

        :param server_id: neutron's ``device_id``, if this host runs nova.
        """
        names = (device.name for device in self.all_devices)
        return (
            self.wiring.create is not Create.NOTHING
            or server_id == self.wiring.instance_id
            or any(map(naming.is_guest_device_name, names))
        )

    @property
    def all_devices(self) -> list[GuestDevice]:
        """Return the guest's devices, on the interim bridge or off it."""
        return [*self.devices, *self.others.unbridged]

    @property
    def own_names(self) -> list[str]:
        """Return the names of its devices, but not of its shared bridge."""
        guests = [device.name for device in self.all_devices]
        return [*guests, *self.wiring.path[:-1], self.wiring.vif_name]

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
    lost: dict[str, list[GuestDevice]] = field(default_factory=dict)
    """Those of them for which xenstore names a port, by that port."""
    datapaths: dict[str, str] = field(default_factory=dict)
    """The datapath type of each OVS bridge."""
    manager: Manager | None = None
    """Of the integration bridge."""
    fails_open: bool = False
    """With no controller, the integration bridge is a plain switch."""
    ovs_ports: set[str] = field(default_factory=set)
    vswitchd_fault: str = ""
    """Why it did not answer. `host.Host.inspect` sets these three."""
    flowless: set[str] = field(default_factory=set)
    """The integration bridges that have no flows."""
    flows_unseen: str = ""
    """Why no bridge's flows could be read."""

    unfiltered: list[Difference] = field(default_factory=list)
    """The running VMs' VIFs that have left their port's XAPI network."""

    def update(self, nic: Nic, **fields: Any) -> None:
        port_id = nic.wiring.port_id
        self.nics[port_id] = dataclasses.replace(self.nics[port_id], **fields)

    def add_faults(self, nic: Nic, *faults: Difference) -> None:
        if faults:
            earlier = self.nics[nic.wiring.port_id].faults
            self.update(nic, faults=[*earlier, *faults])

    @property
    def port_ids(self) -> list[str]:
        return sorted({*self.nics, *self.unreadable})

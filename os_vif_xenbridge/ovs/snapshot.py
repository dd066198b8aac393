# SPDX-License-Identifier: Apache-2.0
"""OVSDB's rows at one moment, and changes to them. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
import dataclasses
from typing import Any, ClassVar, Protocol, cast

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.wiring import DEAD_VLAN

# The tag alone is not enough: frames would miss neutron's drop flow.
ON_DEAD_VLAN: dict[str, Any] = {
    "tag": DEAD_VLAN,
    "vlan_mode": "trunk",
    "trunks": (DEAD_VLAN,),
}
ON_EVERY_VLAN: dict[str, Any] = {"tag": None, "vlan_mode": None, "trunks": ()}

UNTAGGED = (0,)
ALL_VLANS = tuple(range(4096))
"""The two values that we give ``flood_vlans``."""

BACKEND_KEY = "xenbridge-backend"
"""Where our hotplug script puts the xenstore path of a device's NIC."""

INSTANCE_KEYS = ("vm-uuid", "vm-id", "xen-vm-uuid", "xs-vm-uuid")
"""Where nova, libvirt, Xen's script and XAPI put a device's VM."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    SETTINGS: ClassVar[tuple[str, ...]] = ("external_ids",)
    """The fields that we may write. ovs-vswitchd reports the others."""

    name: str
    external_ids: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def mark(self) -> str:
        return self.external_ids.get(marks.KEY, "")

    @property
    def owner(self) -> str | None:
        return marks.owner(self.mark)

    @property
    def label(self) -> str:
        return f"{type(self).__name__.lower()} {self.name}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bridge(Record):
    SETTINGS = (
        "datapath_type",
        "fail_mode",
        "flood_vlans",
        "other_config",
        "external_ids",
    )

    datapath_type: str = ""
    fail_mode: str | None = None
    flood_vlans: tuple[int, ...] = ()
    other_config: Mapping[str, str] = dataclasses.field(default_factory=dict)

    controller: tuple[object, ...] = ()
    """Neutron's OVS agent makes itself br-int's. OVN does not."""

    @property
    def datapath(self) -> str:
        return self.datapath_type or "system"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Port(Record):
    """A Port row and its Interface, whose two maps these are."""

    SETTINGS = (
        "bridge",
        "tag",
        "vlan_mode",
        "trunks",
        "qos",
        "type",
        "options",
        "mtu_request",
        "other_config",
        "external_ids",
    )

    bridge: str
    tag: int | None = None
    vlan_mode: str | None = None
    trunks: tuple[int, ...] = ()
    qos: str | None = None
    """The name of its `Qos`."""
    type: str = ""
    options: Mapping[str, str] = dataclasses.field(default_factory=dict)
    mtu_request: int | None = None
    other_config: Mapping[str, str] = dataclasses.field(default_factory=dict)
    ingress_policing_rate: int = 0

    network_type: str = ""
    ofport: int | None = None
    error: str | None = None
    mtu: int | None = None
    admin_state: str | None = None
    is_mirrored: bool = False
    is_mirror_output: bool = False

    @property
    def is_live(self) -> bool:
        return self.ofport is not None and self.ofport > 0

    @property
    def has_limit(self) -> bool:
        return bool(self.qos or self.ingress_policing_rate)

    @property
    def needs_device(self) -> bool:
        """Return True for a patch port with a limit or a mirror on it."""
        return self.type == "patch" and (self.has_limit or self.is_mirrored)

    @property
    def is_bound_by_ovn(self) -> bool:
        return "ovn-installed" in self.external_ids

    @property
    def hides_from_mirror(self) -> bool:
        """Return True if the dead VLAN keeps a mirror from the port's frames.

        OVN ignores the VLAN columns, and so never clears them. A mirror does
        not ignore them.
        """
        return (
            self.is_mirrored and self.is_bound_by_ovn and self.tag == DEAD_VLAN
        )

    @property
    def iface_id(self) -> str | None:
        return self.external_ids.get("iface-id")

    @property
    def instance_id(self) -> str:
        ids = map(self.external_ids.get, INSTANCE_KEYS)
        return next(filter(None, ids), "").lower()

    @property
    def attached_mac(self) -> str:
        return self.external_ids.get("attached-mac", "").lower()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Qos(Record):
    """A QoS row, named by its owner if it is ours and else by its UUID."""

    SETTINGS = ("type", "external_ids")

    type: str


COLUMNS = {
    "Bridge": ("name", "controller", *Bridge.SETTINGS),
    "Port": ("name", "tag", "vlan_mode", "trunks", "qos"),
    "Interface": (
        *("name", "type", "options", "mtu_request", "external_ids"),
        *("ingress_policing_rate", "ofport", "error", "mtu", "admin_state"),
        "other_config",
    ),
    "QoS": Qos.SETTINGS,
    "Mirror": (
        *("name", "select_src_port", "select_dst_port", "output_port"),
        *("select_all", "select_vlan"),
    ),
}
"""Where in OVSDB the records' fields are."""


@dataclasses.dataclass(frozen=True)
class RowChange:
    """Turns one record into another; None stands for no record."""

    before: Record | None
    after: Record | None

    @property
    def record(self) -> Record:
        record = self.after or self.before
        assert record is not None
        return record

    def settings(self) -> Iterator[tuple[str, Any, Any]]:
        """Yield the name, old and new value of each setting that changes."""
        for field in self.record.SETTINGS:
            old = getattr(self.before, field, None)
            new = getattr(self.after, field, None)
            if old != new:
                yield field, old, new

    def __str__(self) -> str:
        old, new, label = self.before, self.after, self.record.label
        if not (old and new):
            return f"{'added' if new else 'removed'} {label}"
        if (
            isinstance(old, Port)
            and isinstance(new, Port)
            and old.bridge != new.bridge
        ):
            return f"moved {label} from {old.bridge} to {new.bridge}"
        fields = " and ".join(field for field, _, _ in self.settings())
        return f"set {fields} of {label}"


class OvsSnapshot(Protocol):
    """The database at one moment. No lookup grows with its size."""

    @property
    def next_cfg(self) -> int:
        """Counts the requests that ovs-vswitchd reconfigure itself."""

    @property
    def cur_cfg(self) -> int:
        """The latest request that ovs-vswitchd has carried out."""

    @property
    def bridge_count(self) -> int: ...

    @property
    def has_controller(self) -> bool:
        """True if any bridge has one, as those of neutron's OVS agent do."""

    @property
    def ovn_bridge(self) -> str | None:
        """The integration bridge of ovn-controller, if that is set up."""

    def bridge(self, name: str) -> Bridge | None: ...

    def port(self, name: str) -> Port | None: ...

    def qos(self, name: str) -> Qos | None: ...

    def ports_on(self, bridge: str) -> list[Port]: ...

    def carriers(self, iface_id: str) -> list[Port]:
        """Return the ports with this ``iface-id``."""

    def attached_to(self, mac: str) -> list[Port]:
        """Return the ports with this ``attached-mac``, in any case."""

    def owned_by(self, port_id: str) -> list[Record]: ...

    def limited_or_mirrored(self) -> list[Port]:
        """Return the ports with a limit, and our own with a mirror."""

    def records(self) -> list[Record]: ...


class FrozenSnapshot:
    """An `OvsSnapshot` that is a copy, and so may be kept.

    :param bridge_count: the host's total, if the records are only a part.
    """

    next_cfg = cur_cfg = 0

    def __init__(
        self,
        records: Iterable[Record],
        bridge_count: int = 0,
        ovn_bridge: str | None = None,
    ) -> None:
        self.ovn_bridge = ovn_bridge
        self._by_label = {record.label: record for record in records}
        self._index: dict[tuple[str, str | None], list[Any]] = {}
        for record in sorted(self.records(), key=lambda each: each.name):
            keys = [("owner", record.owner), ("table", type(record).__name__)]
            if isinstance(record, Port):
                keys += [
                    ("bridge", record.bridge),
                    ("iface-id", record.iface_id),
                    ("mac", record.attached_mac),
                ]
            for key in keys:
                self._index.setdefault(key, []).append(record)
        self.bridge_count = max(bridge_count, len(self.bridges()))
        self.has_controller = any(b.controller for b in self.bridges())

    @classmethod
    def copy(cls, snapshot: OvsSnapshot) -> FrozenSnapshot:
        return cls(snapshot.records(), ovn_bridge=snapshot.ovn_bridge)

    def after(self, changes: Iterable[RowChange]) -> FrozenSnapshot:
        """Return what OVSDB would hold once it had made these changes."""
        rows = {**self._by_label}
        for change in changes:
            rows.pop(change.record.label, None)
            if change.after:
                rows[change.record.label] = change.after
        # It drops the ports of a bridge that has gone.
        gone = {b.name for b in self.bridges() if b.label not in rows}
        kept = (
            row
            for row in rows.values()
            if not (isinstance(row, Port) and row.bridge in gone)
        )
        return FrozenSnapshot(
            kept, self.bridge_count - len(gone), self.ovn_bridge
        )

    def bridge(self, name: str) -> Bridge | None:
        return cast("Bridge | None", self._by_label.get(f"bridge {name}"))

    def port(self, name: str) -> Port | None:
        return cast("Port | None", self._by_label.get(f"port {name}"))

    def qos(self, name: str) -> Qos | None:
        return cast("Qos | None", self._by_label.get(f"qos {name}"))

    def ports_on(self, bridge: str) -> list[Port]:
        return self._having("bridge", bridge)

    def carriers(self, iface_id: str) -> list[Port]:
        return self._having("iface-id", iface_id)

    def attached_to(self, mac: str) -> list[Port]:
        return self._having("mac", mac.lower())

    def owned_by(self, port_id: str) -> list[Record]:
        return self._having("owner", port_id)

    def limited_or_mirrored(self) -> list[Port]:
        return [
            p
            for p in self.ports()
            if p.has_limit or (p.owner and p.is_mirrored)
        ]

    def bridges(self) -> list[Bridge]:
        return self._having("table", "Bridge")

    def ports(self) -> list[Port]:
        return self._having("table", "Port")

    def records(self) -> list[Record]:
        return list(self._by_label.values())

    def _having(self, field: str, value: str) -> list[Any]:
        return list(self._index.get((field, value), ()))


def current(record: Record, snapshot: OvsSnapshot) -> Record | None:
    """Return what now has this record's kind and name."""
    if isinstance(record, Bridge):
        return snapshot.bridge(record.name)
    if isinstance(record, Port):
        return snapshot.port(record.name)
    return snapshot.qos(record.name)

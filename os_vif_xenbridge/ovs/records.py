# SPDX-License-Identifier: Apache-2.0
"""OVSDB's rows as plain values, and changes to them. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
import dataclasses
from typing import Any, ClassVar, Protocol

from os_vif_xenbridge import marks, wiring

# The tag alone is not enough: frames would miss neutron's drop flow.
ON_DEAD_VLAN: dict[str, Any] = {
    "tag": wiring.DEAD_VLAN,
    "vlan_mode": "trunk",
    "trunks": (wiring.DEAD_VLAN,),
}
ON_EVERY_VLAN: dict[str, Any] = {"tag": None, "vlan_mode": None, "trunks": ()}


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

    @property
    def datapath(self) -> str:
        return self.datapath_type or "system"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Port(Record):
    """A Port row and its Interface, whose ``external_ids`` these are."""

    SETTINGS = (
        "bridge",
        "tag",
        "vlan_mode",
        "trunks",
        "qos",
        "type",
        "options",
        "mtu_request",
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
    ingress_policing_rate: int = 0

    ofport: int | None = None
    error: str | None = None
    mtu: int | None = None
    admin_state: str | None = None

    @property
    def is_live(self) -> bool:
        return self.ofport is not None and self.ofport > 0

    @property
    def iface_id(self) -> str | None:
        return self.external_ids.get("iface-id")

    @property
    def attached_mac(self) -> str:
        return self.external_ids.get("attached-mac", "").lower()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Qos(Record):
    """A QoS row, named by its owner if it is ours and else by its UUID."""

    SETTINGS = ("type", "external_ids")

    type: str


@dataclasses.dataclass(frozen=True)
class Change:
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


class View(Protocol):
    """The database at one moment. No lookup grows with its size."""

    @property
    def next_cfg(self) -> int:
        """Counts the requests that ovs-vswitchd reconfigure itself."""

    @property
    def cur_cfg(self) -> int:
        """The latest request that ovs-vswitchd has carried out."""

    def bridge(self, name: str) -> Bridge | None: ...

    def port(self, name: str) -> Port | None: ...

    def qos(self, name: str) -> Qos | None: ...

    def ports_on(self, bridge: str) -> list[Port]: ...

    def carriers(self, iface_id: str) -> list[Port]:
        """Return the ports with this ``iface-id``."""

    def attached_to(self, mac: str) -> list[Port]:
        """Return the ports with this ``attached-mac``, in any case."""

    def owned_by(self, port_id: str) -> list[Record]: ...

    def bridges(self) -> list[Bridge]: ...

    def marked(self) -> list[Record]:
        """Return every record that bears a mark of ours."""


def current(record: Record, view: View) -> Record | None:
    """Return what now has this record's kind and name."""
    if isinstance(record, Bridge):
        return view.bridge(record.name)
    if isinstance(record, Port):
        return view.port(record.name)
    return view.qos(record.name)

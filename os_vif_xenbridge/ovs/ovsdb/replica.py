# SPDX-License-Identifier: Apache-2.0
"""A live, indexed copy of the few OVSDB columns that we use."""

from __future__ import annotations

from collections.abc import Iterator
import time
from typing import Any
import uuid

from ovs.db import data, idl
from ovsdbapp.backend.ovs_idl import connection, idlutils

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.snapshot import OvsChanges
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE
from os_vif_xenbridge.ovs.ovsdb import channel, flood_vlans
from os_vif_xenbridge.ovs.snapshot import COLUMNS, Bridge, Port, Qos, Record

_YIELD_EVERY_SECONDS = 0.01
_STRUCTURE = {
    "Open_vSwitch": ["bridges", "cur_cfg", "external_ids", "next_cfg"],
    "Bridge": ["mirrors", "ports"],
    "Port": ["interfaces", "other_config"],
}
"""The columns that we need and that no record has."""

_Key = tuple[str, str]
_Values = dict[str, Any]
_OURS, _LIMITED, _SELECTS_ALL, _CONTROLLED = (
    ("flag", flag)
    for flag in ("our interface", "limited", "selects all", "controlled")
)


class Replica(connection.OvsdbIdl):  # type: ignore[misc]
    """The IDL over one channel, as an `OvsSnapshot`.

    It never reconnects. After an error it is discarded.
    """

    def __init__(self, link: channel.Channel) -> None:
        schema = link.call("get_schema", "Open_vSwitch")
        helper = idlutils.create_schema_helper(schema)
        for table, columns in _STRUCTURE.items():
            helper.register_columns(table, columns)
        for table in COLUMNS:
            helper.register_columns(table, monitored(table))
        super().__init__("unix:unused", helper, leader_only=False)
        # The IDL has no public way to take a session. `channel` says why we
        # need our own.
        self.channel = self._session = link

        # The IDL cannot index a key of a map, such as iface-id, or find the
        # bridge of a port. Each such lookup would read every row.
        self._values: dict[uuid.UUID, dict[str, Any]] = {}
        self._defaults = {t: _defaults(self.tables[t]) for t in COLUMNS}
        self._index: dict[_Key, dict[uuid.UUID, str]] = {}
        self._members: dict[uuid.UUID, set[Any]] = {}
        self._bridge_of: dict[uuid.UUID, uuid.UUID] = {}
        self._ports_by_name: dict[str, Port] = {}
        self._next_yield = 0.0
        self._changed_ports: set[str] = set()
        self._changed_names: set[str] = set()
        self._has_shared_change = self._is_loaded = False
        self.next_cfg = self.cur_cfg = 0
        self.ovn_bridge: str | None = None

        self._flooding = {
            vlan: self._monitor(vlan) for vlan in flood_vlans.SAMPLES
        }
        self.run()
        self.apply_updates()
        self._require_root()
        self._is_loaded = True

    def _monitor(self, vlan: int) -> set[str]:
        """Return the UUIDs of the bridges that flood a VLAN, kept current."""
        bridges: set[str] = set()

        def update(tables: Any) -> None:
            for row_id, change in tables.get("Bridge", {}).items():
                if "delete" in change:
                    bridges.discard(row_id)
                else:
                    bridges.add(row_id)

        query = {"Bridge": [flood_vlans.query(vlan)]}
        self.channel.monitor(f"vlan{vlan}", query, update)
        return bridges

    def catch_up(self) -> None:
        """Read everything that was committed before this call."""
        self.channel.call("echo")
        self.apply_updates()
        self._require_root()

    def listen(self, seconds: float) -> None:
        self.channel.listen(seconds)
        self.apply_updates()

    def apply_updates(self) -> None:
        while self.channel.has_unread():
            self.run()

    def take_changes(self) -> OvsChanges:
        """Read what the server has sent, and return whom it concerns."""
        while self.channel.listen(0):
            self.apply_updates()
        for row in filter(None, map(self.port, self._changed_names)):
            bridge = self.bridge(row.bridge)
            self._changed_ports.add((bridge and bridge.owner) or "")
        changes = OvsChanges(
            frozenset(self._changed_ports - {""}), self._has_shared_change
        )
        self._changed_ports, self._changed_names = set(), set()
        self._has_shared_change = False
        return changes

    def _note_change(self, table: str, old: _Values, new: _Values) -> None:
        owners = {_owner(old), _owner(new)}
        self._changed_ports.update(filter(None, owners))
        if table in ("Port", "Interface"):
            row = new or old
            self._changed_names.add(row["name"])
            # A guest's row may be on br-int, or be the second with this id.
            self._changed_ports.update(self._owners_of_rows_like(row))
        elif table != "QoS" and old != new and not any(owners):
            self._has_shared_change = True

    def _owners_of_rows_like(self, values: _Values) -> Iterator[str]:
        """Yield the owners of the rows with the same name, id or address."""
        ids = values.get("external_ids", {})
        for key in (
            ("Interface", values["name"]),
            ("iface-id", ids.get("iface-id", "")),
            ("mac", ids.get("attached-mac", "").lower()),
        ):
            for row_id in self._index.get(key, ()):
                yield _owner(self._values[row_id]) or ""

    # Hooks of the IDL.

    def restart_fsm(self) -> None:
        # A reload would empty the tables without calling `notify`.
        if self.has_ever_connected():
            self.channel.force_reconnect()
        super().restart_fsm()

    def cooperative_yield(self) -> None:
        if time.monotonic() > self._next_yield:
            time.sleep(0)
            self._next_yield = time.monotonic() + _YIELD_EVERY_SECONDS

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        table = row._table.name
        if table == "Open_vSwitch":
            self.next_cfg, self.cur_cfg = row.next_cfg, row.cur_cfg
            self.ovn_bridge = _ovn_bridge(row.external_ids)
        # An older IDL also reports the rows of the server's own database.
        if table not in COLUMNS:
            return
        # A port's fields come from five tables, so any update may change it.
        self._ports_by_name.clear()
        exists = event != idl.ROW_DELETE
        old = self._values.get(row.uuid, {})
        self._forget(table, row.uuid)
        if exists:
            self._remember(table, row)
        if self._is_loaded and (old or exists):
            self._note_change(table, old, self._values.get(row.uuid, {}))
        if table == "Bridge":
            members = set(row._data["ports"].values) if exists else set()
            self._track_members(row.uuid, members)

    def _remember(self, table: str, row: Any) -> None:
        # The IDL may hold no datum for a column that has its default.
        values = self._defaults[table] | {
            column: _plain(datum)
            for column, datum in row._data.items()
            if column in COLUMNS[table]
        }
        if table == "QoS":
            values["name"] = _owner(values) or str(row.uuid)
        elif table == "Port":
            values["network_type"] = row.other_config.get("network_type", "")
        self._values[row.uuid] = values
        for key in _keys(table, values):
            self._index.setdefault(key, {})[row.uuid] = table

    def _forget(self, table: str, row_id: uuid.UUID) -> None:
        if values := self._values.pop(row_id, None):
            for key in _keys(table, values):
                del self._index[key][row_id]
                if not self._index[key]:
                    del self._index[key]

    def _track_members(self, bridge: uuid.UUID, members: set[Any]) -> None:
        earlier = self._members.pop(bridge, set())
        for port in earlier - members:
            # A port that moved may have joined its new bridge already.
            if self._bridge_of.get(port.value) == bridge:
                del self._bridge_of[port.value]
        for port in members - earlier:
            self._bridge_of[port.value] = bridge
        if members:
            self._members[bridge] = members

    def _require_root(self) -> None:
        if not self.tables["Open_vSwitch"].rows:
            raise channel.ConnectionLostError(
                f"{self.channel.get_name()} has an empty database"
            )

    # UUIDs, for writing.

    def row_id(self, table: str, name: str) -> uuid.UUID:
        if row_id := self._id_of(table, name):
            return row_id
        raise LookupError(f"{table} has no row {name!r}")

    def ports_with_qos(self, qos: uuid.UUID) -> list[uuid.UUID]:
        return list(self._index.get(("qos", str(qos)), ()))

    def _port_ids(self, bridge: str) -> list[uuid.UUID]:
        row_id = self._id_of("Bridge", bridge)
        members = self._members.get(row_id, ()) if row_id else ()
        return [member.value for member in members]

    def _id_of(self, table: str, name: str) -> uuid.UUID | None:
        return next(iter(self._index.get((table, name), ())), None)

    # The snapshot.

    @property
    def has_controller(self) -> bool:
        return _CONTROLLED in self._index

    @property
    def bridge_count(self) -> int:
        return len(self.tables["Bridge"].rows)

    def bridge(self, name: str) -> Bridge | None:
        if (row_id := self._id_of("Bridge", name)) is None:
            return None
        vlans = flood_vlans.value(str(row_id), self._flooding)
        return Bridge(**self._values[row_id], flood_vlans=vlans)

    def qos(self, name: str) -> Qos | None:
        row_id = self._id_of("QoS", name)
        return Qos(**self._values[row_id]) if row_id else None

    def port(self, name: str) -> Port | None:
        if known := self._ports_by_name.get(name):
            return known
        row_id = self._id_of("Port", name)
        if row_id is None:
            return None
        fields = dict(self._values[row_id])
        # A bond has no interface of its own name.
        if interface := self._id_of("Interface", name):
            fields.update(self._values[interface])
        if fields["qos"]:
            fields["qos"] = self._values[fields["qos"]]["name"]
        fields["is_mirrored"] = self._is_mirrored(row_id)
        fields["is_mirror_output"] = ("output", str(row_id)) in self._index
        bridge = self._values[self._bridge_of[row_id]]["name"]
        self._ports_by_name[name] = Port(bridge=bridge, **fields)
        return self._ports_by_name[name]

    def _is_mirrored(self, port: uuid.UUID) -> bool:
        if ("mirrored", str(port)) in self._index:
            return True
        tag = self._values[port]["tag"]
        for mirror in self._index.get(_SELECTS_ALL, ()):
            bridge = self.tables["Bridge"].rows[self._bridge_of[port]]
            vlans = self._values[mirror]["select_vlan"]
            if any(each.uuid == mirror for each in bridge.mirrors) and (
                not vlans or tag is None or tag in vlans
            ):
                return True
        return False

    def limited_or_mirrored(self) -> list[Port]:
        row_ids = list(self._index.get(_LIMITED, ()))
        if self.tables["Mirror"].rows:
            row_ids += self._index.get(_OURS, ())
        return [
            p for p in self._ports(row_ids) if p.has_limit or p.is_mirrored
        ]

    def ports_on(self, bridge: str) -> list[Port]:
        return self._ports(self._port_ids(bridge))

    def carriers(self, iface_id: str) -> list[Port]:
        return self._ports(list(self._index.get(("iface-id", iface_id), ())))

    def attached_to(self, mac: str) -> list[Port]:
        return self._ports(list(self._index.get(("mac", mac.lower()), ())))

    def owned_by(self, port_id: str) -> list[Record]:
        find = {"Bridge": self.bridge, "Interface": self.port, "QoS": self.qos}
        rows = self._index.get(("owner", port_id), {})
        found = (
            find[table](self._values[row_id]["name"])
            for row_id, table in rows.items()
        )
        return [record for record in found if record]

    def records(self) -> list[Record]:
        find = {"Bridge": self.bridge, "Port": self.port, "QoS": self.qos}
        found = (find[key](name) for key, name in self._index if key in find)
        return [record for record in found if record]

    def _ports(self, row_ids: list[uuid.UUID]) -> list[Port]:
        names = sorted(self._values[row_id]["name"] for row_id in row_ids)
        return [port for port in map(self.port, names) if port]


def _defaults(table: Any) -> dict[str, Any]:
    return {
        name: _plain(data.Datum.default(table.columns[name].type))
        for name in monitored(table.name)
    }


def monitored(table: str) -> list[str]:
    return [name for name in COLUMNS[table] if name != flood_vlans.COLUMN]


def _plain(datum: Any) -> Any:
    if datum.type.value is not None:
        return {key.value: value.value for key, value in datum.values.items()}
    values = [key.value for key in datum.values]
    if datum.type.n_max > 1:
        return tuple(sorted(values))
    return values[0] if values else None


def _ovn_bridge(ids: dict[str, str]) -> str | None:
    def option(name: str) -> str | None:
        return ids.get(f"{name}-{ids.get('system-id')}") or ids.get(name)

    if not option("ovn-remote"):
        return None
    return option("ovn-bridge") or DEFAULT_BRIDGE


def _owner(values: dict[str, Any]) -> str | None:
    return marks.owner(values.get("external_ids", {}).get(marks.KEY))


def _keys(table: str, values: dict[str, Any]) -> Iterator[_Key]:
    """Yield the keys under which the index has a row."""
    yield table, values["name"]
    if owner := _owner(values):
        yield "owner", owner
    if table == "Port" and values["qos"]:
        yield "qos", str(values["qos"])
        yield _LIMITED
    elif table == "Bridge" and values["controller"]:
        yield _CONTROLLED
    elif table == "Mirror":
        yield from _mirror_keys(values)
    elif table == "Interface":
        yield from _interface_keys(values)


def _mirror_keys(values: dict[str, Any]) -> Iterator[_Key]:
    for port in {*values["select_src_port"], *values["select_dst_port"]}:
        yield "mirrored", str(port)
    yield "output", str(values["output_port"])
    if values["select_all"]:
        yield _SELECTS_ALL


def _interface_keys(values: dict[str, Any]) -> Iterator[_Key]:
    if iface_id := values["external_ids"].get("iface-id"):
        yield "iface-id", iface_id
    if mac := values["external_ids"].get("attached-mac"):
        yield "mac", mac.lower()
    if _owner(values):
        yield _OURS
    if values["ingress_policing_rate"]:
        yield _LIMITED

# SPDX-License-Identifier: Apache-2.0
"""Write a list of changes to OVSDB as one transaction.

These are RFC 7047's operations. The IDL would make the same ones, but its
checks and copies of every value cost a third of a plug's CPU.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from os_vif_xenbridge.ovs.db import replica
from os_vif_xenbridge.ovs.snapshot import COLUMNS, Bridge, Change, Port

_ROOT = "Open_vSwitch"
_NOTHING = ["set", []]

_Json = Any
_Reference = list[str]
"""A row's UUID, or its name within the transaction that inserts it."""


class RejectedError(Exception):
    """Nothing was written."""


def commit(copy: replica.Replica, changes: Sequence[Change]) -> None:
    """Write the changes, and ask ovs-vswitchd to reconfigure itself."""
    transaction = _Transaction(copy)
    try:
        for change in changes:
            transaction.write(change)
    except LookupError as error:
        # A row of an odd shape, and so one job's fault.
        raise RejectedError(str(error)) from error
    for result in copy.transact(transaction.operations):
        if result and result.get("error") == "timed out":
            raise RejectedError("another client changed the same rows")
        if result and "error" in result:
            raise RejectedError(f"{result['error']}: {result.get('details')}")


class _Transaction:
    def __init__(self, copy: replica.Replica) -> None:
        self._copy = copy
        self._inserted: dict[tuple[str, str], _Reference] = {}
        self.operations: list[_Json] = [
            {"op": "comment", "comment": "os-vif-xenbridge"}
        ]
        self._mutate(_ROOT, "", ["next_cfg", "+=", 1])

    def write(self, change: Change) -> None:
        if isinstance(change.record, Bridge):
            self._write_bridge(change)
        elif isinstance(change.record, Port):
            self._write_port(change)
        else:
            self._write_qos(change)

    def _write_bridge(self, change: Change) -> None:
        name = change.record.name
        if change.after is None:
            self._require_same_ports(name)
            row = self._reference("Bridge", name)
            self._mutate(_ROOT, "", ["bridges", "delete", row])
        elif change.before is None:
            row = self._insert("Bridge", change, name=name)
            self._mutate(_ROOT, "", ["bridges", "insert", row])
        else:
            self._update(change, "Bridge")

    def _write_port(self, change: Change) -> None:
        name = change.record.name
        if change.before is None:
            interface = self._insert("Interface", change, name=name)
            self._insert("Port", change, name=name, interfaces=interface)
        elif change.after:
            self._update(change, "Port")
            self._update(change, "Interface")
        old = getattr(change.before, "bridge", None)
        new = getattr(change.after, "bridge", None)
        for bridge, mutator in ((old, "delete"), (new, "insert")):
            if bridge and old != new:
                port = self._reference("Port", name)
                self._mutate("Bridge", bridge, ["ports", mutator, port])

    def _write_qos(self, change: Change) -> None:
        name = change.record.name
        if change.after is None:
            # Even a port that goes in this transaction would hold it back.
            using = [["qos", "==", self._reference("QoS", name)]]
            self._add("update", "Port", using, row={"qos": _NOTHING})
            self._add("delete", "QoS", self._where("QoS", name))
        elif change.before is None:
            self._insert("QoS", change)
        else:
            self._update(change, "QoS")

    def _require_same_ports(self, bridge: str) -> None:
        """A guest may have joined since we looked."""
        ports = [["uuid", str(row)] for row in self._copy.port_ids(bridge)]
        wait = {
            "op": "wait",
            "table": "Bridge",
            "where": self._where("Bridge", bridge),
            "timeout": 0,
            "columns": ["ports"],
            "until": "==",
            "rows": [{"ports": ["set", ports]}],
        }
        # Ahead of our own changes to them.
        self.operations.insert(0, wait)

    def _insert(self, table: str, change: Change, **row: _Json) -> _Reference:
        for column in change.record.SETTINGS:
            value = getattr(change.record, column)
            if column in COLUMNS[table] and (value or value == 0):
                row[column] = self._encoded(column, value)
        label = f"row{len(self.operations)}"
        self.operations.append(
            {"op": "insert", "table": table, "uuid-name": label, "row": row}
        )
        self._inserted[table, change.record.name] = ["named-uuid", label]
        return ["named-uuid", label]

    def _update(self, change: Change, table: str) -> None:
        name = change.record.name
        for column, old, new in change.settings():
            if column not in COLUMNS[table]:
                continue
            if isinstance(old, Mapping):
                # Key by key, so that what others write meanwhile is kept.
                changed = dict(new.items() - old.items())
                stale = [*(old.keys() - new.keys()), *changed]
                self._mutate(
                    table,
                    name,
                    [column, "delete", ["set", stale]],
                    [column, "insert", self._encoded(column, changed)],
                )
            else:
                row = {column: self._encoded(column, new)}
                self._add("update", table, self._where(table, name), row=row)

    def _mutate(self, table: str, name: str, *mutations: _Json) -> None:
        where = [] if table == _ROOT else self._where(table, name)
        self._add("mutate", table, where, mutations=mutations)

    def _add(self, op: str, table: str, where: _Json, **rest: _Json) -> None:
        self.operations.append(
            {"op": op, "table": table, "where": where, **rest}
        )

    def _where(self, table: str, name: str) -> _Json:
        return [["_uuid", "==", self._reference(table, name)]]

    def _reference(self, table: str, name: str) -> _Reference:
        inserted = self._inserted.get((table, name))
        return inserted or ["uuid", str(self._copy.row_id(table, name))]

    def _encoded(self, column: str, value: Any) -> _Json:
        if value is None:
            return _NOTHING
        if column == "qos":
            return self._reference("QoS", value)
        if isinstance(value, Mapping):
            return ["map", list(value.items())]
        return ["set", value] if isinstance(value, tuple) else value

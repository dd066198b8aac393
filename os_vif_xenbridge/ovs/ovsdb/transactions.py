# SPDX-License-Identifier: Apache-2.0
"""Write a list of changes to OVSDB as one ovsdbapp transaction.

Ovsdbapp's ``add_br``, ``del_br``, ``add_port`` and ``del_port`` verify the
parent's whole list of children, so each fails whenever another client adds a
port or a bridge. Its generic commands do not.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
import functools
from typing import Any

from ovsdbapp.backend import ovs_idl
from ovsdbapp.backend.ovs_idl import command, connection, transaction

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.ovs.ovsdb import flood_vlans, replica
from os_vif_xenbridge.ovs.snapshot import Bridge, Port, RowChange

_ROOT = "Open_vSwitch"
# The channel has the real deadline. This bounds only the wait before a retry.
_RETRY_SECONDS = 0.01

_Row = Any
"""A row's UUID, or the command that creates the row."""


class RejectedError(Exception):
    """Nothing was written."""


def commit(copy: replica.Replica, changes: Sequence[RowChange]) -> None:
    """Write the changes, and ask ovs-vswitchd to reconfigure itself."""
    try:
        txn = _Transaction(copy)
        for change in changes:
            txn.write(change)
        txn.do_commit()
    # A LookupError is a row of an unexpected shape, and so one job's fault.
    except (LookupError, RuntimeError) as error:
        raise RejectedError(str(error)) from error
    finally:
        copy.channel.extra_operations.clear()
    copy.apply_updates()


class _Api(ovs_idl.Backend):  # type: ignore[misc]
    # Ovsdbapp keeps this on the class, so two hosts would share one server.
    ovsdb_connection: Any = None


class _EditRow(command.BaseCommand):  # type: ignore[misc]
    """Call a function on a row, for what the generic commands cannot do."""

    def __init__(
        self, api: _Api, table: str, row: _Row, edit: Callable[[Any], object]
    ) -> None:
        super().__init__(api)
        self.table, self.row, self.edit = table, row, edit

    def run_idl(self, txn: Any) -> None:
        self.edit(self.api.lookup(self.table, self.row))


class _Transaction(transaction.Transaction):  # type: ignore[misc]
    """A transaction that runs in the caller's thread.

    Ovsdbapp's connection thread would commit it even after the caller had
    given up, and ``OvsVsctlTransaction`` only logs ovs-vswitchd's failures.
    """

    def __init__(self, copy: replica.Replica) -> None:
        link = connection.Connection(copy, _RETRY_SECONDS)
        api = _Api(link, start=False, auto_index=False)
        super().__init__(api, link, check_error=True, log_errors=False)
        self._copy = copy
        self._root = next(iter(copy.tables[_ROOT].rows))
        self._created: dict[tuple[str, str], _Row] = {}
        self._deletions: list[Any] = []
        self._edit(_ROOT, self._root, _request_reconfiguration)

    def pre_commit(self, txn: Any) -> None:
        txn.add_comment("os-vif-xenbridge")
        # Earlier commands may still refer to these rows.
        self.commands += self._deletions

    def timeout_exceeded(self) -> bool:
        # Ovsdbapp calls this before a retry. A retry needs a new plan.
        raise RejectedError("another client changed the same rows")

    def write(self, change: RowChange) -> None:
        if isinstance(change.record, Bridge):
            self._write_bridge(change)
        elif isinstance(change.record, Port):
            self._write_port(change)
        else:
            self._write_qos(change)

    def _write_bridge(self, change: RowChange) -> None:
        name, api = change.record.name, self.api
        if change.after is None:
            row = self._row("Bridge", name)
            # A guest may have joined since the plan was made.
            self._edit("Bridge", row, lambda bridge: bridge.verify("ports"))
            self.add(api.db_remove(_ROOT, self._root, "bridges", row))
            self._deletions.append(api.db_destroy("Bridge", row))
            return
        if change.before is None:
            row = self._create("Bridge", change, name=name)
            self.add(api.db_add(_ROOT, self._root, "bridges", row))
        else:
            self._update("Bridge", change)
        self._copy.channel.extra_operations += (
            flood_vlans.update(name, new)
            for column, _, new in change.settings()
            if column == flood_vlans.COLUMN
        )

    def _write_port(self, change: RowChange) -> None:
        name, api = change.record.name, self.api
        if change.before is None:
            interface = self._create("Interface", change, name=name)
            self._create("Port", change, name=name, interfaces=[interface])
        elif change.after:
            self._update("Port", change)
            self._update("Interface", change)
        old = getattr(change.before, "bridge", None)
        new = getattr(change.after, "bridge", None)
        for bridge, make in ((old, api.db_remove), (new, api.db_add)):
            if bridge and old != new:
                row, port = (
                    self._row("Bridge", bridge),
                    self._row("Port", name),
                )
                self.add(make("Bridge", row, "ports", port))

    def _write_qos(self, change: RowChange) -> None:
        if change.after is None:
            row = self._row("QoS", change.record.name)
            # Even a port that goes in this transaction would block it.
            for port in self._copy.ports_with_qos(row):
                self.add(self.api.db_clear("Port", port, "qos"))
            self._deletions.append(self.api.db_destroy("QoS", row))
        elif change.before is None:
            self._create("QoS", change)
        else:
            self._update("QoS", change)

    def _create(self, table: str, change: RowChange, **columns: Any) -> _Row:
        for column, _, value in change.settings():
            if column in replica.monitored(table) and (value or value == 0):
                columns[column] = self._encoded(column, value)
        row = self.add(self.api.db_create(table, **columns))
        self._created[table, change.record.name] = row
        return row

    def _update(self, table: str, change: RowChange) -> None:
        for column, old, new in change.settings():
            if column not in replica.monitored(table):
                continue
            row = self._row(table, change.record.name)
            if isinstance(old, Mapping):
                edit = functools.partial(_set_keys, column, old, new)
                self._edit(table, row, edit)
            else:
                value = self._encoded(column, new)
                self.add(self.api.db_set(table, row, (column, value)))

    def _edit(
        self, table: str, row: _Row, edit: Callable[[Any], object]
    ) -> None:
        self.add(_EditRow(self.api, table, row, edit))

    def _row(self, table: str, name: str) -> _Row:
        return self._created.get((table, name)) or self._copy.row_id(
            table, name
        )

    def _encoded(self, column: str, value: Any) -> Any:
        if value is None:
            return []
        if isinstance(value, Mapping):
            return dict(value)
        if column == "qos":
            return [self._row("QoS", value)]
        return list(value) if isinstance(value, tuple) else value


def _request_reconfiguration(root: Any) -> None:
    root.increment("next_cfg")
    # The IDL drops a transaction that only increments. No root has this key.
    root.delkey("external_ids", marks.KEY, "")


def _set_keys(
    column: str, old: Mapping[str, str], new: Mapping[str, str], row: Any
) -> None:
    """Change single keys of a map.

    ``db_set`` would write the whole map, over other clients' new keys.
    """
    for key in old.keys() - new.keys():
        row.delkey(column, key)
    for key, value in new.items() - old.items():
        row.setkey(column, key, value)

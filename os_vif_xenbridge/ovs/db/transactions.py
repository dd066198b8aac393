# SPDX-License-Identifier: Apache-2.0
"""Write a list of changes to OVSDB as one transaction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
import types
from typing import Any

from ovsdbapp.backend.ovs_idl import command, transaction

from os_vif_xenbridge.ovs.db import replica
from os_vif_xenbridge.ovs.snapshot import COLUMNS, Bridge, Change, Port


class RejectedError(Exception):
    """Nothing was written."""


def commit(copy: replica.Replica, changes: Sequence[Change]) -> None:
    """Write the changes, and ask ovs-vswitchd to reconfigure itself."""
    api = types.SimpleNamespace(idl=copy)
    txn = transaction.Transaction(
        api,
        ovsdb_connection=None,
        timeout=copy.channel.deadline.remaining() + 0.001,
        check_error=True,
        log_errors=False,
    )
    txn.add(_WriteCommand(api, changes))
    try:
        # We are the only thread on this IDL, so there is no queue to join.
        txn.do_commit()
    except (RuntimeError, LookupError) as error:
        # The second is for a row of an odd shape, and so one job's fault.
        raise RejectedError(str(error)) from error


class _WriteCommand(command.BaseCommand):  # type: ignore[misc]
    def __init__(self, api: Any, changes: Sequence[Change]) -> None:
        super().__init__(api)
        self._copy: replica.Replica = api.idl
        self._changes = changes
        self._txn: Any = None
        self._inserted: dict[tuple[str, str], Any] = {}

    def __str__(self) -> str:
        labels = (change.record.label for change in self._changes)
        return f"change {', '.join(labels)}"

    def run_idl(self, txn: Any) -> None:
        if self._txn:
            # Our caller must plan again from what the database has become.
            raise RejectedError("another client changed the same rows")
        self._txn = txn
        txn.add_comment("os-vif-xenbridge")
        self._copy.root.increment("next_cfg")
        if not self._changes:
            # The IDL would not send an increment that stands alone. Not
            # next_cfg: its reply would put the old value in our copy.
            self._copy.root.fetch("cur_cfg")
        for change in self._changes:
            if isinstance(change.record, Bridge):
                self._write_bridge(change)
            elif isinstance(change.record, Port):
                self._write_port(change)
            else:
                self._write_qos(change)

    def _write_bridge(self, change: Change) -> None:
        row = self._row_for("Bridge", change)
        if change.after is None:
            # A guest may have joined since we looked.
            row.verify("ports")
            self._copy.root.delvalue("bridges", row.uuid)
            return
        if change.before is None:
            self._copy.root.addvalue("bridges", row.uuid)
        for column, old, new in change.settings():
            _set(row, column, old, new)

    def _write_port(self, change: Change) -> None:
        port = self._row_for("Port", change)
        if change.after is None:
            assert isinstance(change.before, Port)
            self._move(port, change.before.bridge, None)
            return
        if change.before is None:
            port.interfaces = [self._row_for("Interface", change)]
        for column, old, new in change.settings():
            if column == "bridge":
                self._move(port, old, new)
            elif column == "qos":
                port.qos = [self._row("QoS", new)] if new else []
            elif column in COLUMNS["Port"]:
                _set(port, column, old, new)
            else:
                # Not before it is needed: a bond has none of its own name.
                interface = self._row("Interface", change.record.name)
                _set(interface, column, old, new)

    def _write_qos(self, change: Change) -> None:
        row = self._row_for("QoS", change)
        if change.after is None:
            # Even a port that goes in this transaction would hold it back.
            for port in self._copy.rows_using(row):
                port.qos = []
            row.delete()
            return
        for column, old, new in change.settings():
            _set(row, column, old, new)

    def _move(self, port: Any, old: str | None, new: str | None) -> None:
        if old:
            self._row("Bridge", old).delvalue("ports", port.uuid)
        if new:
            self._row("Bridge", new).addvalue("ports", port.uuid)

    def _row_for(self, table: str, change: Change) -> Any:
        name = change.record.name
        if change.before is not None:
            return self._copy.row(table, name)
        row = self._txn.insert(self._copy.tables[table])
        if table != "QoS":
            row.name = name
        self._inserted[table, name] = row
        return row

    def _row(self, table: str, name: str) -> Any:
        return self._inserted.get((table, name)) or self._copy.row(table, name)


def _set(row: Any, column: str, old: Any, new: Any) -> None:
    if isinstance(old, Mapping):
        # Key by key, so that what others write meanwhile is kept.
        for key in old.keys() - new.keys():
            row.delkey(column, key)
        for key, value in new.items() - old.items():
            row.setkey(column, key, value)
    elif new is None or isinstance(new, tuple):
        if old or new:
            setattr(row, column, list(new or ()))
    elif old or new:
        setattr(row, column, new)

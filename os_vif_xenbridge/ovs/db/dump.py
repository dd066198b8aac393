# SPDX-License-Identifier: Apache-2.0
"""Read OVSDB once through ovsdb-client, for a process that must start fast.

Importing the IDL alone would use up the hotplug script's time.
"""

from __future__ import annotations

import json
import subprocess
from typing import Any

from os_vif_xenbridge import marks
from os_vif_xenbridge.ovs.snapshot import (
    COLUMNS,
    Bridge,
    FrozenSnapshot,
    Port,
    Qos,
    Record,
)

_SECONDS = 3
_SETS = ("controller", "flood_vlans", "trunks", "ports")

_Rows = dict[str, dict[str, Any]]
"""A table's rows, by their UUIDs."""


def read(connection: str) -> FrozenSnapshot:
    """Raise `OSError` or `subprocess.SubprocessError` if that fails."""
    wanted = {**COLUMNS, "Bridge": (*COLUMNS["Bridge"], "ports")}
    del wanted["Mirror"]  # No plan depends on one.
    selects = [
        {"op": "select", "table": t, "where": [], "columns": ["_uuid", *c]}
        for t, c in wanted.items()
    ]
    request = json.dumps(["Open_vSwitch", *selects])
    printed = subprocess.run(
        ["ovsdb-client", "query", connection, request],
        capture_output=True,
        check=True,
        timeout=_SECONDS,
    ).stdout
    tables = (_decoded(reply["rows"]) for reply in json.loads(printed))
    return FrozenSnapshot(_records(dict(zip(wanted, tables, strict=True))))


def _records(tables: dict[str, _Rows]) -> list[Record]:
    qoses = {
        row_id: Qos(
            name=marks.owner(row["external_ids"].get(marks.KEY)) or row_id,
            **row,
        )
        for row_id, row in tables["QoS"].items()
    }
    interfaces = {row["name"]: row for row in tables["Interface"].values()}
    records: list[Record] = [*qoses.values()]
    for bridge in tables["Bridge"].values():
        for row_id in bridge.pop("ports"):
            port = tables["Port"][row_id]
            # A bond has no interface of its own name.
            port |= interfaces.get(port["name"], {})
            port["qos"] = port["qos"] and qoses[port["qos"]].name
            records.append(Port(bridge=bridge["name"], **port))
        records.append(Bridge(**bridge))
    return records


def _decoded(rows: list[dict[str, Any]]) -> _Rows:
    return {
        row.pop("_uuid")[1]: {key: _value(key, row[key]) for key in row}
        for row in rows
    }


def _value(column: str, datum: Any) -> Any:
    """Decode the notation of RFC 7047, in which a set of one is its atom."""
    kind, content = datum if isinstance(datum, list) else ("atom", datum)
    if kind == "map":
        return dict(content)
    atoms = content if kind == "set" else [datum]
    values = sorted(a[1] if isinstance(a, list) else a for a in atoms)
    return tuple(values) if column in _SETS else next(iter(values), None)

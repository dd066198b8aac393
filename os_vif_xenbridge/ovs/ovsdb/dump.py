# SPDX-License-Identifier: Apache-2.0
"""Read OVSDB once through ovsdb-client, for a process that must start fast.

Importing the IDL alone would use up the hotplug script's time.
"""

from __future__ import annotations

import json
import subprocess
from typing import Any

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.ovs.ovsdb import flood_vlans
from os_vif_xenbridge.ovs.snapshot import (
    COLUMNS,
    Bridge,
    FrozenSnapshot,
    Port,
    Qos,
    Record,
)

_SECONDS = 3
_SETS = ("controller", "trunks", "ports")

_Rows = dict[str, dict[str, Any]]
"""A table's rows, by their UUIDs."""


def read(connection: str) -> FrozenSnapshot:
    """Raise `OSError` or `subprocess.SubprocessError` if that fails."""
    bridges = [c for c in COLUMNS["Bridge"] if c != flood_vlans.COLUMN]
    wanted = {**COLUMNS, "Bridge": (*bridges, "ports")}
    del wanted["Mirror"]  # A guest's start need not wait for a mirror.
    selects = [
        {"op": "select", "table": t, "where": [], "columns": ["_uuid", *c]}
        for t, c in wanted.items()
    ]
    selects += (
        {"op": "select", "table": "Bridge", **flood_vlans.query(vlan)}
        for vlan in flood_vlans.SAMPLES
    )
    request = json.dumps(["Open_vSwitch", *selects])
    printed = subprocess.run(
        ["ovsdb-client", "query", connection, request],
        capture_output=True,
        check=True,
        timeout=_SECONDS,
    ).stdout
    replies = (reply["rows"] for reply in json.loads(printed))
    tables = {table: _decoded(next(replies)) for table in wanted}
    flooding = {
        vlan: {row["name"] for row in next(replies)}
        for vlan in flood_vlans.SAMPLES
    }
    for bridge in tables["Bridge"].values():
        bridge[flood_vlans.COLUMN] = flood_vlans.value(
            bridge["name"], flooding
        )
    return FrozenSnapshot(_records(tables))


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

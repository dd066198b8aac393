# SPDX-License-Identifier: Apache-2.0
"""Read and write ``flood_vlans`` without the IDL.

The IDL needs 30 ms to parse 4,096 VLANs, for each bridge. So ovsdb-server is
asked which bridges have the first VLAN, and which have the last.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from os_vif_xenbridge.ovs.snapshot import ALL_VLANS, UNTAGGED

COLUMN = "flood_vlans"
FIRST, LAST = SAMPLES = ALL_VLANS[0], ALL_VLANS[-1]


def query(vlan: int) -> dict[str, Any]:
    """Return the part of a monitor request that finds a VLAN's bridges."""
    return {"columns": ["name"], "where": [[COLUMN, "includes", vlan]]}


def value(bridge: str, found: Mapping[int, Container[str]]) -> tuple[int, ...]:
    """:param found: for each of `SAMPLES`, the bridges that have it."""
    if bridge not in found[FIRST]:
        return ()
    return ALL_VLANS if bridge in found[LAST] else UNTAGGED


def update(bridge: str, vlans: tuple[int, ...]) -> dict[str, Any]:
    """Return the operation that writes the column, which the IDL lacks."""
    return {
        "op": "update",
        "table": "Bridge",
        "where": [["name", "==", bridge]],
        "row": {COLUMN: ["set", vlans]},
    }

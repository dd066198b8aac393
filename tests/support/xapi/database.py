# SPDX-License-Identifier: Apache-2.0
"""The fake pool's records."""

from __future__ import annotations

from typing import Any
import uuid

Record = dict[str, Any]

NULL = "OpaqueRef:NULL"


class Refusal(Exception):
    """An error of the API: its code, and then its parameters."""

    @property
    def code(self) -> str:
        return str(self.args[0])


class Table(dict[str, Record]):
    """One class of records, by reference."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, ref: str) -> Record:
        raise Refusal("HANDLE_INVALID", self.name, ref)

    def add(self, /, **fields: object) -> str:
        ref = f"OpaqueRef:{uuid.uuid4()}"
        self[ref] = {**fields, "uuid": str(uuid.uuid4())}
        return ref

    def having(self, /, **fields: object) -> list[str]:
        wanted = fields.items()
        return [ref for ref, found in self.items() if wanted <= found.items()]


def require(record: Record, *members: str) -> None:
    for member in members:
        if member not in record:
            raise Refusal("INTERNAL_ERROR", f"missing field {member}")

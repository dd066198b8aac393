# SPDX-License-Identifier: Apache-2.0
"""The result of comparing wanted with found: what differs, and the cure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
import dataclasses
from typing import Any

from os_vif_xenbridge import backend
from os_vif_xenbridge.ovs import records


@dataclasses.dataclass
class Plan:
    """A difference with neither a change nor a remedy is one to wait out."""

    differences: list[backend.Difference] = dataclasses.field(
        default_factory=list
    )
    changes: list[records.Change] = dataclasses.field(default_factory=list)

    def note(
        self, subject: str, wanted: str, found: str, remedy: str = ""
    ) -> None:
        self.differences.append(
            backend.Difference(subject, wanted, found, remedy)
        )

    def add(self, record: records.Record) -> None:
        is_port = isinstance(record, records.Port)
        place = f"on {getattr(record, 'bridge', '')}" if is_port else "present"
        self.note(record.label, f"it {place}", "it missing")
        self.changes.append(records.Change(None, record))

    def remove(
        self, record: records.Record, found: str, harmless: bool = False
    ) -> None:
        self.differences.append(
            backend.Difference(
                record.label, "it gone", found, harmless=harmless
            )
        )
        self.changes.append(records.Change(record, None))

    def adjust(
        self,
        record: records.Record,
        ids: Mapping[str, str | None],
        harmless: bool = False,
        **settings: Any,
    ) -> None:
        """Change the given settings and ``external_ids``, and no others.

        An id that is None must be absent.
        """
        found_ids = record.external_ids
        changed = {
            field: value
            for field, value in settings.items()
            if getattr(record, field) != value
        }
        if any(found_ids.get(key) != value for key, value in ids.items()):
            merged = {**found_ids, **ids}
            changed["external_ids"] = {
                key: value
                for key, value in merged.items()
                if value is not None
            }
        if not changed:
            return
        change = records.Change(record, dataclasses.replace(record, **changed))
        self.changes.append(change)
        self.differences += (
            backend.Difference(record.label, wanted, found, harmless=harmless)
            for wanted, found in _in_words(change)
        )


def _in_words(change: records.Change) -> Iterator[tuple[str, str]]:
    for field, old, new in change.settings():
        if isinstance(new, Mapping):
            for key in sorted(old.keys() | new.keys()):
                if old.get(key) != new.get(key):
                    yield (
                        f"{field}:{key} {_shown(new.get(key))}",
                        _shown(old.get(key)),
                    )
        elif field == "mtu_request":
            actual = old or getattr(change.before, "mtu", None)
            yield f"MTU {new}", f"MTU {_shown(actual)}"
        else:
            yield f"{field} {_shown(new)}", _shown(old)


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return "unset" if value in (None, "") else str(value)

# SPDX-License-Identifier: Apache-2.0
"""A plan: the differences from the wiring, and the changes that fix them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
import dataclasses
from typing import Any

from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.ovs.snapshot import ALL_VLANS, Port, Record, RowChange


@dataclasses.dataclass
class Plan:
    """A difference with no change and no remedy ends by itself."""

    differences: list[Difference] = dataclasses.field(default_factory=list)
    changes: list[RowChange] = dataclasses.field(default_factory=list)

    def note(
        self,
        code: Code,
        subject: str,
        wanted: str,
        found: str,
        remedy: str = "",
    ) -> None:
        self.differences.append(
            Difference(code, subject, wanted, found, remedy)
        )

    def add(self, record: Record) -> None:
        place = (
            f"on {record.bridge}" if isinstance(record, Port) else "present"
        )
        self.note(Code.MISSING, record.label, place, "missing")
        self.changes.append(RowChange(None, record))

    def remove(
        self,
        record: Record,
        found: str = "present",
        harmless: bool = False,
        is_minor: bool = False,
        code: Code = Code.LEFTOVER,
    ) -> None:
        self.differences.append(
            Difference(
                code,
                record.label,
                "gone",
                found,
                harmless=harmless,
                is_minor=is_minor,
            )
        )
        self.changes.append(RowChange(record, None))

    def adjust(
        self,
        record: Record,
        ids: Mapping[str, str | None],
        harmless: Collection[str] = (),
        **settings: Any,
    ) -> None:
        """Change the given settings and ``external_ids``, and no others.

        An id that is None must be absent.

        :param harmless: the fields whose difference does not affect traffic.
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
        change = RowChange(record, dataclasses.replace(record, **changed))
        self.changes.append(change)
        self.differences += (
            Difference(
                code,
                record.label,
                wanted,
                found,
                harmless=field in harmless,
                is_minor=_is_minor(record, field, old, new),
            )
            for field, old, new in change.settings()
            for code, wanted, found in _in_words(record, field, old, new)
        )


def _is_minor(record: Record, field: str, old: Any, new: Any) -> bool:
    if field == "external_ids":
        # Neutron finds a port by these.
        keys = ("iface-id", "attached-mac")
        return all(old.get(key) == new.get(key) for key in keys)
    is_local_port = isinstance(record, Port) and record.type == "internal"
    return field == "flood_vlans" or (is_local_port and field == "mtu_request")


def _in_words(
    record: Record, field: str, old: Any, new: Any
) -> Iterator[tuple[Code, str, str]]:
    if isinstance(new, Mapping):
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) != new.get(key):
                yield _setting(f"{field}:{key}", new.get(key), old.get(key))
    elif field == "mtu_request":
        actual = old or getattr(record, "mtu", None)
        yield Code.MTU, _shown("MTU", new), _shown("MTU", actual)
    elif field == "bridge":
        yield Code.MISPLACED, f"on {new}", f"on {old}"
    else:
        yield _setting(field, new, old)


def _setting(name: str, new: object, old: object) -> tuple[Code, str, str]:
    return Code.SETTING, _shown(name, new), _shown(name, old)


def _shown(name: str, value: object) -> str:
    if value == ALL_VLANS:
        value = "0-4095"
    elif isinstance(value, tuple):
        value = ",".join(map(str, value))
    return f"no {name}" if value in (None, "") else f"{name} {value}"

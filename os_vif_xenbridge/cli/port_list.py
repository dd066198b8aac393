# SPDX-License-Identifier: Apache-2.0
"""Read the output of ``openstack port list``.

A port that is missing from the list may be removed, so unclear input is
refused.
"""

from __future__ import annotations

from collections.abc import Iterator
import csv
import json
import os
import re
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.ports import gc

_DELIMITER = re.compile(r"[|,;\t]")
_HAS_ID = re.compile(r"\w{8}(-\w{4}){3}-\w{12}")
_HOW = "save 'openstack port list -f value -c ID'"

_Entries = Iterator[tuple[str, object]]
"""Pairs of a position in the file and the id found there."""


def read(path: str) -> gc.PortList:
    """Read a file, or standard input for ``-``."""
    try:
        with open(0 if path == "-" else path, "rb") as file:
            data = file.read()
            saved_at = min(os.fstat(file.fileno()).st_mtime, time.time())
        # Only ids matter, and they are ASCII in any code page.
        text = data.decode(json.detect_encoding(data), errors="replace")
        return gc.PortList(parse(text), saved_at)
    except OSError as error:
        cause = f"{error.strerror}"
    except (ValueError, csv.Error, RecursionError) as error:
        cause = f"{error}; {_HOW}"
    name = "on standard input" if path == "-" else path
    raise exceptions.UsageError(f"cannot use the port list {name}: {cause}")


def parse(text: str) -> frozenset[str]:
    is_json = text.lstrip().startswith(("[", "{"))
    entries = _from_json(text) if is_json else _from_lines(text)
    ids = frozenset(_port_id(*entry) for entry in entries)
    if not ids:
        raise ValueError("it names no port")
    return ids


def _port_id(place: str, value: object) -> str:
    try:
        return naming.normalise_port_id(str(value).strip())
    except exceptions.InvalidVIFError:
        raise ValueError(
            f"{place}: {str(value)[:60]!r} is not a port id"
        ) from None


def _from_json(text: str) -> _Entries:
    try:
        items = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not whole JSON ({error})") from None
    if isinstance(items, dict):
        if items.get("ports_links") or items.get("next"):
            raise ValueError("it is one page of several")
        items = items.get("ports")
    if not isinstance(items, list):
        raise ValueError("it is JSON, but not a list of ports")
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            yield f"item {number}", item
        elif port_id := item.get("ID", item.get("id")):
            yield f"item {number}", port_id
        else:
            raise ValueError(f"item {number} has no ID")


def _from_lines(text: str) -> _Entries:
    lines = text.splitlines()
    _require_whole_drawing(lines)
    filled = {
        n: line for n, line in enumerate(lines, 1) if not _is_filler(line)
    }
    for number, line in filled.items():
        # The value format has no headings, whatever a port may be called.
        if _HAS_ID.search(line):
            break
        delimiter = next(iter(_DELIMITER.findall(line)), ",")
        (cells,) = csv.reader([line], delimiter=delimiter)
        headings = [cell.strip().lower() for cell in cells]
        if "id" in headings:
            return _from_table(lines, number, delimiter, headings.index("id"))
    return (
        (f"line {number}", re.split(r"[\s,;]", line.strip())[0].strip('"'))
        for number, line in filled.items()
    )


def _require_whole_drawing(lines: list[str]) -> None:
    """Raise if an ASCII table lacks one of its three border lines."""
    edge = "".join(
        line.lstrip()[0]
        for line in lines
        if line.lstrip().startswith(("+-", "|"))
    )
    if "+" in edge and not re.fullmatch(r"(\+\|+\+\|*\+)+", edge):
        raise ValueError("its table has been cut short")


def _from_table(
    lines: list[str], start: int, delimiter: str, column: int
) -> _Entries:
    # A drawn table quotes nothing, so a quote in a port's name is just that.
    quote = None if delimiter == "|" else '"'
    rows = csv.reader(
        lines[start:], delimiter=delimiter, quotechar=quote, strict=True
    )
    for cells in rows:
        value = cells[column] if column < len(cells) else delimiter.join(cells)
        # A port's other addresses continue on lines that have no id.
        runs_on = delimiter == "|" and not value.strip()
        if not (runs_on or _is_filler("".join(cells))):
            yield f"line {start + rows.line_num}", value


def _is_filler(line: str) -> bool:
    """Return True for a blank line, a comment or a table border."""
    return line.lstrip().startswith("#") or not line.strip("+-,; \t")

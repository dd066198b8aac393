# SPDX-License-Identifier: Apache-2.0
"""Add a NIC to the text of an xl file, or remove one. No I/O.

All else stays as it was typed.
"""

from __future__ import annotations

import re

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.xen import guest_config

_STRING_OR_COMMENT = re.compile(
    r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#[^\r\n]*"""
)
# These match `_masked` text.
_KEY = re.compile(r"(?m)(?:^|;)[ \t]*(vif)[ \t]*\+?=")
_LIST = re.compile(
    r"vif[ \t]*=[ \t]*\[(?P<items>(?:\s*<_*>\s*,)*(?:\s*<_*>)?)\s*\]"
    r"[ \t\r]*(?:$|;)",
    re.MULTILINE,
)
_ITEM = re.compile(r"(<_*>)(\s*,)?[ \t]*")
_BRIDGE = re.compile(r"""(?:^.|,)\s*bridge=([^,"']*)""")


class UnsafeError(exceptions.ConflictError):
    """An edit might change what the file means."""


def has_nic(text: str, port_id: str) -> bool:
    return any(
        _names(text[found.start() : found.end(1)], port_id)
        for found in _ITEM.finditer(_masked(text))
    )


def with_nic(text: str, nic: str) -> str:
    """:param nic: the settings of one NIC, with commas between them."""
    if (found := _list_in(text)) is None:
        end = "\r\n" if "\r\n" in text else "\n"
        gap = "" if text.endswith("\n") else end
        return f'{text}{gap}vif = ["{nic}"]{end}'
    # Last, so that the guest's other NICs keep their numbers.
    last, at = found["items"][-1:], found.end("items")
    new = {"": '"{}"', ",": ' "{}",', ">": ', "{}"'}[last].format(nic)
    return text[:at] + new + text[at:]


def without_nic(text: str, port_id: str) -> str:
    found, masked = _list_in(text), _masked(text)
    items = [*_ITEM.finditer(masked, *found.span("items"))] if found else []
    for number, item in enumerate(items):
        if not _names(text[item.start() : item.end(1)], port_id):
            continue
        start, end = item.span()
        if item[2] and "#" in text[item.end(1) : item.end(2)]:
            # Keep the comment between the item and its comma.
            text = text[: item.end(2) - 1] + text[item.end(2) :]
            end = item.end(1)
        elif number and text[items[number - 1].end(1) : start] == ", ":
            start, end = start - 2, item.end(1)
        else:
            end = item.end(2) if item[2] else item.end(1)
        return without_nic(text[:start] + text[end:], port_id)
    if has_nic(text, port_id):
        raise UnsafeError("the port is outside its list vif")
    return text


def _names(quoted: str, port_id: str) -> bool:
    bridges = _BRIDGE.findall(quoted)
    return any(guest_config.names_port(b.strip(), port_id) for b in bridges)


def _list_in(text: str) -> re.Match[str] | None:
    masked = _masked(text)
    keys = list(_KEY.finditer(masked))
    if re.search("[\"']", masked):
        raise UnsafeError("it has a quotation mark with no partner")
    if len(keys) > 1:
        raise UnsafeError("it sets vif more than once")
    found = _LIST.match(masked, keys[0].start(1)) if keys else None
    if keys and not found:
        raise UnsafeError("its vif is not a plain list of strings")
    return found


def _masked(text: str) -> str:
    """Turn each string into ``<__>`` and each comment into spaces."""

    def mask(found: re.Match[str]) -> str:
        size = len(found[0])
        return " " * size if found[0][0] == "#" else f"<{'_' * (size - 2)}>"

    return _STRING_OR_COMMENT.sub(mask, text)

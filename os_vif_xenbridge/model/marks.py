# SPDX-License-Identifier: Apache-2.0
"""The ownership mark: one line of text that names an object's owner.

The same line serves OVSDB, link aliases and XAPI. docs/host-format.md is its
specification; every later release must read what this one writes.
"""

from __future__ import annotations

from collections.abc import Mapping
import re
from urllib import parse

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.wiring import Create, Kind, LinkType, Wiring

KEY = "xenbridge"
"""Where the mark goes in ``external_ids`` and ``other_config``."""

SINCE_KEY = "xenbridge-since"
"""Where a row or record holds the Unix time at which it was plugged."""

_PREFIX = "xenbridge/1"
_INSTANCE = re.compile(r" vm=([0-9a-f-]{36})(?: |$)")
_OWNER = re.compile(r"xenbridge/\d+ port=([0-9a-f-]{36})(?: |$)")


def owner(mark: str | None) -> str | None:
    """Return the port id in a mark of any version; None for other text."""
    match = _OWNER.match(mark or "")
    return match[1] if match else None


def instance(mark: str) -> str | None:
    match = _INSTANCE.search(mark)
    return match[1] if match else None


def former_instance(mark: str, wiring: Wiring) -> str | None:
    """Return the instance in the port's mark, if it is not the wiring's."""
    match = _INSTANCE.search(mark) if owner(mark) == wiring.port_id else None
    return match[1] if match and match[1] != wiring.instance_id else None


def made_by(keys: Mapping[str, str]) -> int:
    """Return the latest time at which an object was made; 0 if unknown."""
    since = keys.get(SINCE_KEY, "")
    # The stored time is rounded down.
    return int(since) + 1 if since.isdecimal() else 0


def brief(wiring: Wiring) -> str:
    """Return the part of the mark that names the port and the instance."""
    return f"{_PREFIX} port={wiring.port_id} vm={wiring.instance_id}"


def encode(wiring: Wiring) -> str:
    """Return the whole mark, from which `decode` rebuilds the wiring.

    Defaults are left out and keys are short, because a link alias holds
    255 bytes at most. It avoids "mtu": Xen's vif-bridge searches the output
    of ``ip link``, alias and all, and sets no MTU if that is on two lines.
    """
    fields = {
        # The programs in a pool's dom0 expect this one first.
        "from": wiring.waiting_bridge,
        "kind": wiring.kind.value,
        "mac": wiring.mac,
        "MTU": str(wiring.mtu),
        "iface": wiring.iface_id if wiring.iface_id != wiring.port_id else "",
        "ovs": wiring.integration_bridge,
        "br": wiring.linux_bridge,
        "dev": wiring.vif_name,
        "link": "veth" if wiring.link_type is LinkType.VETH else "",
        "open": "" if wiring.isolate else "1",
        "make": "" if wiring.create is Create.NOTHING else wiring.create.value,
        "name": parse.quote(wiring.instance_name, safe="").replace(
            "mtu", "%6Dtu"
        ),
    }
    words = (f"{key}={value}" for key, value in fields.items() if value)
    return " ".join((brief(wiring), *words))


def later_format(mark: str) -> Difference | None:
    """Return a difference if a later release wrote the mark."""
    prefix = mark.partition(" ")[0]
    if prefix == _PREFIX or not owner(mark):
        return None
    return Difference(
        Code.LATER_FORMAT,
        f"port {owner(mark)}",
        f"a mark in format {_PREFIX!r}",
        f"one in {prefix!r}",
        "upgrade os-vif-xenbridge",
    )


def require_known_format(mark: str) -> None:
    if difference := later_format(mark):
        raise difference.as_error()


def names_ovs_bridge(mark: str) -> bool:
    """Return True if the mark names an OVS bridge, even if it is damaged."""
    return "ovs" in (word.partition("=")[0] for word in mark.split())


def decode(mark: str) -> Wiring:
    require_known_format(mark)
    try:
        fields = dict(word.split("=", 1) for word in mark.split()[1:])
        return Wiring(
            kind=Kind(fields["kind"]),
            port_id=fields["port"],
            instance_id=fields["vm"],
            mac=fields["mac"],
            mtu=int(fields["MTU"]),
            iface_id=fields.get("iface", fields["port"]),
            instance_name=parse.unquote(fields.get("name", "")),
            integration_bridge=fields.get("ovs", ""),
            linux_bridge=fields.get("br", ""),
            vif_name=fields.get("dev", ""),
            waiting_bridge=fields.get("from", ""),
            link_type=LinkType(fields.get("link", "patch")),
            isolate="open" not in fields,
            create=Create(fields.get("make", "nothing")),
        )
    except (KeyError, ValueError, exceptions.InvalidVIFError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Difference(
            Code.DAMAGED_MARK,
            f"port {owner(mark)}",
            "a whole mark",
            f"the damaged {mark!r} ({cause})",
            "plug the port again",
        ).as_error() from error


def decode_if_whole(mark: str) -> Wiring | None:
    """Decode a mark. Return None if it is damaged: a plug rewrites it."""
    require_known_format(mark)
    try:
        return decode(mark)
    except exceptions.ConflictError:
        return None

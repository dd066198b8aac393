# SPDX-License-Identifier: Apache-2.0
"""The ownership mark: one line of text that says whose an object is.

The same line serves OVSDB, link aliases and XAPI. docs/host-format.md is
its specification; every later release must read what this one writes.
"""

from __future__ import annotations

import re
from urllib import parse

from os_vif_xenbridge import exceptions, wiring

KEY = "xenbridge"
"""Where the mark goes in ``external_ids`` and ``other_config``."""

SINCE_KEY = "xenbridge-since"
"""Where an uplink or a XAPI network holds the Unix time of its creation."""

_PREFIX = "xenbridge/1"
_OWNER = re.compile(r"xenbridge/\d+ port=([0-9a-f-]{36})(?: |$)")


def owner(mark: str | None) -> str | None:
    """Return the port id in a mark of any version; None for other text."""
    match = _OWNER.match(mark or "")
    return match[1] if match else None


def brief(nic: wiring.Wiring) -> str:
    """Return only the part of the mark that says whose the object is."""
    return f"{_PREFIX} port={nic.port_id} vm={nic.instance_id}"


def encode(nic: wiring.Wiring) -> str:
    """Return the whole mark, from which `decode` rebuilds the wiring.

    Defaults are left out and keys are short, because a link alias holds
    255 bytes at most. It avoids "mtu": Xen's vif-bridge searches the output
    of ``ip link``, alias and all, and sets no MTU if that is on two lines.
    """
    fields = {
        "kind": nic.kind.value,
        "mac": nic.mac,
        "MTU": str(nic.mtu),
        "iface": nic.iface_id if nic.iface_id != nic.port_id else "",
        "ovs": nic.integration_bridge,
        "br": nic.linux_bridge,
        "dev": nic.vif_name,
        "link": "veth" if nic.link_type is wiring.LinkType.VETH else "",
        "open": "" if nic.isolate else "1",
        "make": ""
        if nic.create is wiring.Create.NOTHING
        else nic.create.value,
        "name": parse.quote(nic.instance_name, safe="").replace(
            "mtu", "%6Dtu"
        ),
    }
    words = (f"{key}={value}" for key, value in fields.items() if value)
    return " ".join((brief(nic), *words))


def require_known_format(mark: str) -> None:
    """Refuse to go on with an object that a later release has marked."""
    prefix = mark.partition(" ")[0]
    if prefix != _PREFIX:
        raise exceptions.ConflictError(
            f"port {owner(mark)} is marked in format {prefix!r}, and this "
            f"release knows only {_PREFIX!r}: upgrade os-vif-xenbridge"
        )


def decode(mark: str) -> wiring.Wiring:
    require_known_format(mark)
    try:
        fields = dict(word.split("=", 1) for word in mark.split()[1:])
        return wiring.Wiring(
            kind=wiring.Kind(fields["kind"]),
            port_id=fields["port"],
            instance_id=fields["vm"],
            mac=fields["mac"],
            mtu=int(fields["MTU"]),
            iface_id=fields.get("iface", fields["port"]),
            instance_name=parse.unquote(fields.get("name", "")),
            integration_bridge=fields.get("ovs", ""),
            linux_bridge=fields.get("br", ""),
            vif_name=fields.get("dev", ""),
            link_type=wiring.LinkType(fields.get("link", "patch")),
            isolate="open" not in fields,
            create=wiring.Create(fields.get("make", "nothing")),
        )
    except (KeyError, ValueError, exceptions.InvalidVIFError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise exceptions.ConflictError(
            f"the mark {mark!r} is damaged ({cause}): plug the port again"
        ) from error

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge list`` and ``xenbridge show``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from cliff import show

from os_vif_xenbridge import exceptions, wiring
from os_vif_xenbridge.cli import base, findings, inventory


class List(base.Table):
    """List the NICs that are plugged on this host."""

    COLUMNS = ("port", "instance", "bridge", "devices", "vlan", "state")

    def rows(self, args: argparse.Namespace) -> Iterator[Sequence[object]]:
        found = inventory.Inventory(self.host)
        faults = findings.of_host(found)
        for port_id in found.port_ids:
            if nic := found.nics.get(port_id):
                yield _summary(nic, faults[port_id])
            else:
                bridge = wiring.device_name("xbr", port_id)
                yield port_id, None, bridge, [], None, "faulty"


class Show(base.HostCommand, show.ShowOne):
    """Show one NIC, and the path that its frames take."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("port", metavar="PORT", help=base.PORT_HELP)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        found = inventory.Inventory(self.host)
        port_id = found.find(parsed_args.port)
        if port_id in found.illegible:
            raise exceptions.ConflictError(found.illegible[port_id])
        nic = found.nics[port_id]
        faults = findings.of_nics(self.host, [nic])[port_id]
        fields = dict(zip(List.COLUMNS, _summary(nic, faults), strict=True))
        fields.update(
            name=nic.wanted.instance_name or None,
            kind=nic.wanted.kind.value,
            mac=nic.wanted.mac,
            mtu=nic.wanted.mtu,
            path=nic.path,
            findings=[str(fault) for fault in faults],
        )
        if parsed_args.formatter == "table":
            fields["path"] = "\n".join(_drawing(nic))
            fields["findings"] = "\n".join(map(str, faults))
        return list(fields), base.cells(fields.values(), parsed_args)


def _summary(
    nic: inventory.Nic, faults: Sequence[findings.Finding]
) -> Sequence[object]:
    return (
        nic.wanted.port_id,
        nic.wanted.instance_id,
        nic.wanted.interim_bridge,
        nic.device_names,
        nic.vlan,
        "faulty" if faults else "active" if nic.devices else "idle",
    )


def _drawing(nic: inventory.Nic) -> Iterator[str]:
    """Draw each bridge, and below it the link that leads to the next."""
    wanted = nic.wanted
    is_ovs = wanted.kind is wiring.Kind.OVS
    link = wanted.link_type.value if is_ovs else "veth"
    yield " + ".join(nic.device_names) or "(no guest)"
    yield "  |"
    *hops, last = nic.path
    for start in range(0, len(hops), 3):
        bridge, near, far = hops[start : start + 3]
        is_tagged = far == wanted.uplink and nic.vlan is not None
        yield f"[{bridge}]"
        yield f"  | {near}"
        yield f"  : {link}"
        yield f"  | {far}" + (f", VLAN {nic.vlan}" if is_tagged else "")
    yield f"[{last}]"

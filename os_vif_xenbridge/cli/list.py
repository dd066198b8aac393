# SPDX-License-Identifier: Apache-2.0
"""``xenbridge list`` and ``xenbridge show``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from cliff import show

from os_vif_xenbridge.cli import base
from os_vif_xenbridge.health import inventory
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.ports import lookup


class List(base.Table):
    """List the NICs that are plugged on this host."""

    COLUMNS = inventory.Summary._fields
    COVERS_POOL = True
    EXAMPLE = "list -c port -c state"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_from_neutron(parser, "Also compare each port with neutron.")

    def rows(self, args: argparse.Namespace) -> Iterator[Any]:
        for member in self.members():
            for summary in inventory.summaries(self.survey(args)):
                yield *summary, *member
        if self.pool:
            for vif in self.pool.closed:
                vm, bridge = vif.vm, vif.key.bridge
                yield None, vm.uuid, bridge, [], None, "closed", vm.name, None


class Show(base.HostCommand, show.ShowOne):
    """Show one NIC, and the path that its frames take."""

    EXAMPLE = "show vif7.0"
    TROUBLE = "the port's mark cannot be read"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("port", metavar="GUEST", help=lookup.HELP)
        base.add_from_neutron(parser, "Also compare the port with neutron.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        survey = self.survey(parsed_args)
        snapshot = survey.snapshot
        port_id = lookup.one_port(snapshot, parsed_args.port)
        if port_id in snapshot.unreadable:
            raise snapshot.unreadable[port_id].as_error()
        nic, verdict = snapshot.nics[port_id], survey.verdicts[port_id]
        findings = [
            str(each) for each in inventory.findings(verdict, snapshot)
        ]
        fields = inventory.summary(verdict, snapshot)._asdict()
        fields.update(
            kind=nic.wiring.kind.value,
            mac=nic.wiring.mac,
            mtu=nic.wiring.mtu,
            path=nic.wiring.path,
            findings=findings,
        )
        if parsed_args.formatter == "table":
            fields["path"] = "\n".join(_drawing(nic))
            fields["findings"] = "\n".join(findings)
        return list(fields), base.cells(fields.values(), parsed_args)


def _drawing(nic: Nic) -> Iterator[str]:
    """Draw each bridge, and below it the link that leads to the next."""
    wiring = nic.wiring
    is_ovs = wiring.kind is Kind.OVS
    link = wiring.link_type.value if is_ovs else "veth"
    yield " + ".join(nic.device_names) or "(no guest)"
    yield "  |"
    *hops, last = wiring.path
    for start in range(0, len(hops), 3):
        bridge, near, far = hops[start : start + 3]
        is_tagged = far == wiring.uplink and nic.vlan is not None
        yield f"[{bridge}]"
        yield f"  | {near}"
        yield f"  : {link}"
        yield f"  | {far}" + (f", VLAN {nic.vlan}" if is_tagged else "")
    yield f"[{last}]"

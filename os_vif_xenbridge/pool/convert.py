# SPDX-License-Identifier: Apache-2.0
"""Convert a pool that release 2.0 has set up, with a network for each port."""

from __future__ import annotations

from collections.abc import Iterable
import logging
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.pool import networks, records, ssh
from os_vif_xenbridge.pool.actions import Owner
from os_vif_xenbridge.pool.xapi import Xapi

LOG = logging.getLogger(__name__)

_OLD_AGENT = """\
ovs-vsctl --bare --columns=is_connected find Controller \\
    'target="tcp:127.0.0.1:6633"'
"""
# That agent had taken over one of XAPI's bridges.
_GIVE_BACK_BRIDGES = """\
for port in $(ovs-vsctl --bare --columns=name list Port | grep '^phy-'); do
    bridge=$(ovs-vsctl port-to-br "$port")
    case $bridge in xenbr* | xapi*)
        ovs-vsctl del-port "$port" -- --if-exists del-port "int-$bridge" \\
            -- del-controller "$bridge" -- set-fail-mode "$bridge" standalone
        echo "converted $bridge"
    esac
done
"""


class OldPort(NamedTuple):
    vm: str
    port: NeutronPort


def old_ports(neutron: Neutron, pool: records.Records) -> list[OldPort]:
    """Return those that 2.0's command has plugged, and no virt driver."""
    vms = {
        port_id: vif.vm.uuid
        for vif in pool.all_vifs()
        if (port_id := _old_port_of(vif))
        # A copy has the mark of its original.
        and marks.instance(vif.mark) == vif.vm.uuid
    }
    return [
        OldPort(vms[port.id], port)
        for port in neutron.ports_with("id", vms)
        if bindings.is_ours(port)
    ]


def require_old_agent_stopped(address: str) -> None:
    if "true" in ssh.run(address, _OLD_AGENT).split():
        raise exceptions.ConflictError(
            f"member {address} still has its agent of release 2.0: on its old "
            "control machine, run 'systemctl disable --now xenbridge "
            "dom0-link neutron-openvswitch-agent'"
        )


def take_ports(neutron: Neutron, pool: str, ports: Iterable[OldPort]) -> None:
    """Make them the pool's. The daemon then moves their VIFs."""
    for vm, port in ports:
        neutron.tag_network(port.network_id, networks.TAG)
        bindings.unshare(neutron, port)
        owner = str(Owner(pool))
        neutron.change(port.id, {"device_id": vm, "device_owner": owner})


def give_back_bridges(xapi: Xapi, address: str) -> None:
    printed = ssh.run(address, _GIVE_BACK_BRIDGES).splitlines()
    for ref, network in xapi.records.table("network").items():
        if f"converted {network['bridge']}" in printed:
            xapi.set_key("network", ref, "vswitch-controller-fail-mode", "")


def move_vifs(xapi: Xapi, ports: Iterable[NeutronPort]) -> None:
    """Empty the old networks of the pool's ports, and then remove them.

    A snapshot keeps one alive, and a revert puts its VM back there.
    """
    found = xapi.records.table("network")
    refs = {network["bridge"]: ref for ref, network in found.items()}
    for port in ports:
        old = refs.get(naming.interim_bridge_name(port.id))
        new = refs.get(records.waiting_bridge(port.network_id))
        if not (old and new):
            continue
        for vif in xapi.records.vifs_on(old):
            xapi.call("VIF.move", vif.ref, new)
            xapi.set_key("VIF", vif.ref, marks.KEY, "")
            LOG.info("Converted NIC %s of %s", vif.device, vif.vm)
        if not found[old]["VIFs"]:
            networks.destroy(xapi, old)


def _old_port_of(vif: records.VIF) -> str | None:
    port_id = marks.owner(vif.mark)
    is_on_it = port_id and vif.key.bridge == naming.interim_bridge_name(
        port_id
    )
    return port_id if is_on_it else None

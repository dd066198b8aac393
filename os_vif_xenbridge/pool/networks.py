# SPDX-License-Identifier: Apache-2.0
"""Give the pool a waiting network for each network that neutron offers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
import logging

from os_vif_xenbridge.neutron.client import Neutron, NeutronNetwork
from os_vif_xenbridge.pool import records
from os_vif_xenbridge.pool.records import NETWORK_KEY, SEGMENT_KEY, Record
from os_vif_xenbridge.pool.xapi import Xapi, ignoring

LOG = logging.getLogger(__name__)

TAG = "xenbridge"
"""Neutron offers the networks that have this tag."""

_CONFIG = {
    # Keeps Xen Orchestra and XenCenter from adding it to new VMs.
    "automatic": "false",
    "vswitch-controller-fail-mode": "secure",
    "vswitch-disable-in-band": "true",
}


def read(neutron: Neutron, pool: records.Records) -> dict[str, NeutronNetwork]:
    """Return those that are offered or still in use, by waiting bridge."""
    tagged = neutron.networks("tags", [TAG])
    in_pool = {
        network["other_config"][NETWORK_KEY]
        for network in pool.waiting_networks().values()
    }
    others = neutron.networks("id", in_pool - {each.id for each in tagged})
    # Of two ids that begin alike, the one that the pool has already wins.
    found = sorted(tagged + others, key=lambda each: each.id in in_pool)
    return {records.waiting_bridge(each.id): each for each in found}


def obstacle(network: NeutronNetwork, physnets: Collection[str]) -> str:
    """Say why the pool cannot have a network. Empty if it can."""
    if network.vlan is None:
        return "is neither a VLAN network nor a flat one"
    if network.physnet not in physnets:
        return (
            f"is on the physical network {network.physnet}, which was not "
            "given to 'xenbridge pool setup'"
        )
    return ""


def follow(
    xapi: Xapi,
    networks: Mapping[str, NeutronNetwork],
    physnets: Collection[str],
) -> None:
    """Add, change and remove the waiting networks."""
    found = xapi.records.waiting_networks()
    refs = {record["bridge"]: ref for ref, record in found.items()}
    offered = {
        bridge: network
        for bridge, network in networks.items()
        if TAG in network.tags and not obstacle(network, physnets)
    }
    for bridge in offered.keys() - refs.keys():
        with ignoring("BRIDGE_NAME_EXISTS"):
            _add_pifs(xapi, _create(xapi, offered[bridge]), ())
    for bridge, ref in refs.items():
        if bridge in offered:
            _update(xapi, ref, found[ref], offered[bridge])
            _add_pifs(xapi, ref, found[ref]["PIFs"])
        elif not found[ref]["VIFs"]:
            destroy(xapi, ref)


def destroy(xapi: Xapi, ref: str) -> None:
    """Remove a network, unless a VM, snapshot or template has a NIC on it."""
    network = xapi.call("network.get_record", ref)
    # XAPI would destroy those NICs with it.
    if network["VIFs"]:
        return
    for pif in network["PIFs"]:
        for tunnel in xapi.call("PIF.get_tunnel_access_PIF_of", pif):
            xapi.call("tunnel.destroy", tunnel)
    xapi.call("network.destroy", ref)
    LOG.info("Removed XAPI network %r", network["name_label"])


def _create(xapi: Xapi, network: NeutronNetwork) -> str:
    keys = {NETWORK_KEY: network.id, SEGMENT_KEY: _segment(network)}
    ref = xapi.call(
        "network.create",
        {
            "name_label": _label(network),
            "name_description": f"Neutron network {network.id}",
            "bridge": records.waiting_bridge(network.id),
            "MTU": str(network.mtu),
            "other_config": keys | _CONFIG,
        },
    )
    LOG.info("Added XAPI network %r", _label(network))
    return str(ref)


def _update(
    xapi: Xapi, ref: str, found: Record, network: NeutronNetwork
) -> None:
    for field, value in ("name_label", _label(network)), ("MTU", network.mtu):
        if found[field] != str(value):
            xapi.call(f"network.set_{field}", ref, str(value))
    if found["other_config"].get(SEGMENT_KEY) != _segment(network):
        xapi.set_key("network", ref, SEGMENT_KEY, _segment(network))


def _add_pifs(xapi: Xapi, network: str, present: Collection[str]) -> None:
    """HA needs a PIF on each member. XAPI builds no tunnel for these."""
    pifs, hosts = xapi.records.table("pif"), xapi.records.table("host")
    served = {pifs[ref]["host"] for ref in present if ref in pifs}
    for ref, pif in pifs.items():
        is_enabled = hosts.get(pif["host"], {}).get("enabled")
        if pif["management"] and is_enabled and pif["host"] not in served:
            # XAPI itself adds that of a member that has just joined.
            with ignoring(
                *("NETWORK_ALREADY_CONNECTED", "HOST_OFFLINE"),
                "CANNOT_CONTACT_HOST",
            ):
                xapi.call("tunnel.create", ref, network, "gre")


def _label(network: NeutronNetwork) -> str:
    is_usable = network.name and network.name.isprintable()
    return network.name if is_usable else network.id


def _segment(network: NeutronNetwork) -> str:
    return f"{network.vlan}@{network.physnet}"

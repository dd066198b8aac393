# SPDX-License-Identifier: Apache-2.0
"""Read a port's firewall from br-int, by traces that send no frame. No I/O.

A dump of the flows would take a time that grows with the host.
"""

from __future__ import annotations

from collections.abc import Mapping
import re

from os_vif_xenbridge.model.proof import FilteredPort, Flows, Manager
from os_vif_xenbridge.ovs import detour, flows

Request = tuple[str, ...]
_Replies = Mapping[Request, str | None]

# The agent's tables, in neutron_lib.plugins.ml2.ovs_constants.
_SPOOFING_TABLES = {24, 25}
_EGRESS_TABLE = 71
# Its openvswitch firewall keeps the port's number in reg5.
_ENTERS_FIREWALL = re.compile(r"->(reg5|NXM_NX_REG5)\b")
_COOKIE = re.compile(r"cookie (0x\w+)")
_PORTS_COOKIE = re.compile(r"(?m)^\s*60\. in_port=.*cookie (0x\w+)")
_NO_FLOW = re.compile(r"^\s*0\. No match", re.MULTILINE)
_FLOW_FOR_PORT = re.compile(r"^\s*0\. \S*in_port=", re.MULTILINE)
# NORMAL floods nothing to this address or from this port, so traces are short.
_LINK_LOCAL = "01:80:c2:00:00:0e"
_NO_PORT = 65279
_FORGED_MAC = "02:00:5e:00:53:01"


def requests(
    port: FilteredPort, manager: Manager, has_port_security: bool
) -> list[Request]:
    if manager is Manager.AGENT:
        traces = [_egress(port), _ingress(port), _tables(port)]
        return traces + [detour.trace(port)] * has_port_security
    return [_egress(port), *[_dump(port)] * has_port_security]


def of_port(
    port: FilteredPort,
    manager: Manager,
    has_port_security: bool,
    replies: _Replies,
) -> Flows:
    if (trace := replies[_egress(port)]) is None:
        return Flows.LOST
    rules, tables = flows.first_bridge(trace)
    if manager is Manager.OVN:
        if not _FLOW_FOR_PORT.search(rules):
            return Flows.LOST
        # Ovn-controller drops these at a recompute, unless the port is bound
        # here. A trace would stop at the flow that waits for a RARP.
        is_secured = not has_port_security or f"arp_sha={port.mac}" in (
            replies[_dump(port)] or ""
        )
        return Flows.FIREWALL if is_secured else Flows.NO_FILTER
    if _NO_FLOW.search(rules):
        return Flows.LOST
    if has_port_security and _is_of_last_agent(rules, replies[_tables(port)]):
        return Flows.OLD_FIREWALL
    # With port security, the flow for the other direction may come later.
    if _ENTERS_FIREWALL.search(rules) and (
        _EGRESS_TABLE not in tables
        or _ENTERS_FIREWALL.search(replies[_ingress(port)] or "")
    ):
        return Flows.FIREWALL
    return (
        Flows.ANTI_SPOOFING if tables & _SPOOFING_TABLES else Flows.NO_FILTER
    )


def _is_of_last_agent(rules: str, tables: str | None) -> bool:
    """Return True if the agent has restarted since it wrote a port's flows.

    It skips a port that is migrating away, and then deletes the old flows. It
    also uses another cookie for a moment, as it updates a port.
    """
    own, newest = _PORTS_COOKIE.search(rules), _COOKIE.search(tables or "")
    return bool(own and newest and own[1] != newest[1])


def has_tables(port: FilteredPort, replies: _Replies) -> bool:
    """Return True if the agent has set up its openvswitch firewall."""
    trace = replies.get(_tables(port))
    return bool(trace and f"{_EGRESS_TABLE}. No match" not in trace)


def has_detour(port_id: str, port: FilteredPort, replies: _Replies) -> bool:
    return detour.cookie(port_id) in (replies.get(detour.trace(port)) or "")


def _egress(port: FilteredPort) -> Request:
    forged_arp = (
        f"dl_src={_FORGED_MAC},dl_dst={_LINK_LOCAL},arp,arp_op=1,"
        f"arp_sha={_FORGED_MAC},arp_spa=198.51.100.1"
    )
    return "ofproto/trace", port.bridge, f"in_port={port.name},{forged_arp}"


def _ingress(port: FilteredPort) -> Request:
    frame = f"in_port={_NO_PORT},dl_vlan={port.tag},dl_dst={port.mac}"
    return "ofproto/trace", port.bridge, frame


def _tables(port: FilteredPort) -> Request:
    frame, action = f"in_port={_NO_PORT}", f"resubmit(,{_EGRESS_TABLE})"
    return "ofproto/trace-packet-out", port.bridge, frame, action


def _dump(port: FilteredPort) -> Request:
    return "bridge/dump-flows", port.bridge

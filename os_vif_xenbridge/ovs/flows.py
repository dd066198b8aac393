# SPDX-License-Identifier: Apache-2.0
"""Build the requests for ovs-vswitchd, and parse its replies. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterable
import re

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import Sender, Trace

_BROADCAST = "ff:ff:ff:ff:ff:ff"
_BRIDGE = re.compile(r'^\s*bridge\("(.*)"\)$', re.MULTILINE)
_TABLE = re.compile(r"^\s*(\d+)\. ", re.MULTILINE)
# Neutron's agent ends in NORMAL, and OVN chooses an output port in reg15.
_FORWARDED = re.compile(
    r"^\s*(NORMAL|output:|FLOOD)|->(reg15|NXM_NX_REG15)", re.MULTILINE
)
# OVN and the agent's dhcp extension answer a DHCP request themselves.
_TO_CONTROLLER = re.compile(r"^\s*(CONTROLLER:|controller\().*", re.MULTILINE)
# They also send a dropped frame there: OVN to log it (action 0x07) or reject
# it (0x16), and the agent to log it, from table 93.
_OVN_DROP = re.compile(r"userdata=00\.00\.00\.(07|16)")
_AGENT_DROP_TABLE = "93"
_REFUSED_BY_NORMAL = re.compile(r"(disallowed VLAN|>> dropping).*")
_ADDRESS = re.compile(r"(?:arp\(sip|ipv4\(src)=([\d.]+)")


def switches(dump: str) -> bool:
    """Return True if ``bridge/dump-flows`` shows a NORMAL flow."""
    return any(flow.endswith("actions=NORMAL") for flow in _first_table(dump))


def has_any(dump: str) -> bool:
    return bool(_first_table(dump))


def _first_table(dump: str) -> list[str]:
    return [
        line for line in dump.splitlines() if not line.startswith("table_id=")
    ]


def frame(port: str, sender: Sender) -> str:
    """Describe a frame that port security allows from the right sender."""
    start = f"in_port={port},dl_src={sender.mac},dl_dst={_BROADCAST}"
    if not sender.address:
        return (
            f"{start},udp,nw_src=0.0.0.0,nw_dst=255.255.255.255,nw_ttl=64,"
            "udp_src=68,udp_dst=67"
        )
    return (
        f"{start},arp,arp_op=1,arp_sha={sender.mac},arp_spa={sender.address},"
        "arp_tpa=192.0.2.255"
    )


def parse_trace(bridge: str, trace: str, is_dhcp: bool) -> Trace:
    """Read from ``ofproto/trace`` what a bridge does with a frame.

    The datapath's actions are not enough. They are also "drop" for a broadcast
    on a network where the guest is alone.
    """
    _, *parts = _BRIDGE.split(trace.rpartition("Final flow:")[0])
    visits = list(zip(parts[::2], parts[1::2], strict=True))
    if naming.is_trunk_bridge(bridge):
        # A trunk bridge only passes the frame on to the bridge that filters
        # it.
        visits = [v for v in visits if v[0] != bridge] or visits
    judge = visits[0][0]
    text = "".join(actions for name, actions in visits if name == judge)
    if refusal := _REFUSED_BY_NORMAL.search(text):
        return Trace(judge, False, refusal[0].removeprefix(">> "))
    if _FORWARDED.search(text):
        return Trace(judge, True)
    *_, table = tables = ["0", *_TABLE.findall(text)]
    if is_dhcp and table != _AGENT_DROP_TABLE and _is_answered(text):
        return Trace(judge, True)
    return Trace(
        judge, False, f"in table {table}", frozenset(map(int, tables))
    )


def first_bridge(trace: str) -> tuple[str, set[int]]:
    """Return the rules that the first bridge applies, and their tables."""
    _, _, rules, *_ = _BRIDGE.split(trace)
    return rules, set(map(int, _TABLE.findall(rules)))


def reaches_other_hosts(dumps: Iterable[str], vlan: int) -> bool:
    """Return True if a flow puts frames from other hosts on a local VLAN."""
    sets_vlan = re.compile(
        rf"mod_vlan_vid:{vlan}\b|set_field:{vlan | 0x1000}->vlan_vid"
    )
    return any(map(sets_vlan.search, dumps))


def _is_answered(actions: str) -> bool:
    sent = _TO_CONTROLLER.finditer(actions)
    return any(not _OVN_DROP.search(action[0]) for action in sent)


def senders(dump: str, ports: Collection[str]) -> list[Sender]:
    """Return the senders that the datapath's flows show on these ports."""
    found = set()
    for flow in dump.splitlines():
        key = flow.partition("actions:")[0]
        port = re.search(r"in_port\((.*?)\)", key)
        mac = re.search(r"eth\(src=([0-9a-f:]{17})", key)
        address = _ADDRESS.search(key)
        if port and port[1] in ports and mac and address:
            ip = "" if address[1] == "0.0.0.0" else address[1]
            found.add(Sender(mac[1], ip))
    return sorted(found)

# SPDX-License-Identifier: Apache-2.0
"""Could a plug work now?"""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import dataclasses
import os
import pathlib
from typing import NamedTuple

from oslo_config import cfg

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import Part
from os_vif_xenbridge.conf import opts, stock_ovs
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.health import check
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.outcomes import FAILED
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.model.wiring import Kind, LinkType
from os_vif_xenbridge.reconcile.findings import host as host_findings

_DRIVERS = ("xenbridge.XenDriver", "xenbridge.LibvirtDriver")
_CAP_NET_ADMIN = 12
_OVS_PARTS = ("ovsdb", "ovs-vswitchd", "integration-bridge")

_PartResult = tuple[str, str]
"""A state, and its detail."""


class PartStatus(NamedTuple):
    part: str
    state: str
    detail: str


class Nova(NamedTuple):
    """The configuration as nova-compute reads it."""

    driver: str
    files: Sequence[str]
    ovsdb_connection: str


def status(host: Host, bridge: str, nova: Nova) -> list[PartStatus]:
    snapshot, ovs_results = _take_snapshot(host, bridge)
    results = dict(zip(_OVS_PARTS, ovs_results, strict=True))
    results["privsep"] = _check_privsep(host, snapshot)
    if firewall := _check_firewall(host, snapshot):
        results["firewall"] = firewall
    results["xapi"] = "unused", "xenapi_url is not set"
    if host.settings.xenapi_url:
        results["xapi"] = _probe(host, Part.XAPI)
    results["nova"] = _check_nova(host, nova, snapshot)
    return [PartStatus(part, *result) for part, result in results.items()]


def _take_snapshot(
    host: Host, bridge: str
) -> tuple[HostSnapshot, list[_PartResult]]:
    state = FAILED
    is_stock = host.settings.ovsdb_connection == stock_ovs.connection()
    if is_stock and stock_ovs.is_stopped():
        cause = f"Open vSwitch is not running: {stock_ovs.socket()} is missing"
    else:
        try:
            snapshot = host.snapshot(bridge, without=[Part.XAPI])
            return snapshot, _check_ovs(host, snapshot, bridge)
        except exceptions.XenbridgeError as error:
            cause = str(error)
    snapshot = host.snapshot(without=[Part.XAPI, Part.OVS])
    kinds = {nic.wiring.kind for nic in snapshot.nics.values()}
    if kinds == {Kind.LINUX_BRIDGE} and not host.settings.names_ovsdb:
        state = "warning"
    snapshot.has_ovs = True
    unknown = "unknown", "only OVSDB can tell"
    return snapshot, [(state, cause), unknown, unknown]


def _check_ovs(
    host: Host, snapshot: HostSnapshot, bridge: str
) -> list[_PartResult]:
    if not snapshot.has_ovs:
        unused = "unused", "no datapath, and ovsdb_connection is not set"
        return [unused] * len(_OVS_PARTS)
    return [
        ("ok", host.settings.ovsdb_connection),
        _probe(host, Part.OVS),
        _check_bridge(snapshot, bridge),
    ]


def _check_bridge(snapshot: HostSnapshot, bridge: str) -> _PartResult:
    if bridge not in snapshot.datapaths:
        program = (snapshot.manager or Manager.AGENT).value
        return FAILED, f"{bridge} is missing: start {program}"
    if difference := host_findings.fail_mode_fault(snapshot):
        return FAILED, str(difference)
    return "ok", f"{bridge}, on the {snapshot.datapaths[bridge]} datapath"


def _check_privsep(host: Host, snapshot: HostSnapshot) -> _PartResult:
    wants_veth = host.settings.link_type == LinkType.VETH
    if snapshot.is_remote:
        if wants_veth:
            return FAILED, "link_type = veth needs a local XAPI"
        return "unused", "the hypervisor is remote"
    is_needed = (
        wants_veth
        or not snapshot.has_ovs
        or any(nic.wiring.needs_netlink for nic in snapshot.nics.values())
    )
    if not is_needed and _is_plain_root():
        # Starting the helper would take twice as long as all the rest.
        return "ok", "root may change devices"
    state, detail = _probe(host, Part.LINUX)
    if state == FAILED and not is_needed:
        return "warning", f"only patch links will work: {detail}"
    return state, detail


def _is_plain_root() -> bool:
    """Return True if the helper would start with no sudo and no options."""
    status = pathlib.Path("/proc/self/status").read_text()
    capabilities = int(status.partition("CapEff:")[2].split()[0], 16)
    return bool(
        os.geteuid() == 0
        and capabilities >> _CAP_NET_ADMIN & 1
        and opts.PRIVSEP_GROUP not in cfg.CONF.list_all_sections()
    )


def _check_firewall(host: Host, snapshot: HostSnapshot) -> _PartResult | None:
    """Return None if the host shows nothing of neutron's firewall."""
    try:
        host.inspect(snapshot, without=[Part.OVS, Part.XAPI])
        on_host = host.agent_firewall()
    except exceptions.XenbridgeError as error:
        return "unknown", str(error)
    for nic in snapshot.nics.values():
        for fault in nic.faults:
            if fault.code in check.FIREWALL_CODES:
                repair = (
                    "; run 'xenbridge repair'" if fault.is_repairable else ""
                )
                return FAILED, f"{fault}{repair}"
    if on_host:
        kind = "hybrid" if on_host.needs_hybrid else "plain"
        return "ok", f"OVS ports are {kind}, since {on_host.evidence}"
    return None


def _check_nova(host: Host, nova: Nova, snapshot: HostSnapshot) -> _PartResult:
    if not nova.driver:
        where = ", ".join(nova.files) or "no file was read"
        return "unused", f"compute_driver is not set ({where})"
    if nova.driver not in _DRIVERS:
        return "warning", (
            f"compute_driver is {nova.driver}; only {' and '.join(_DRIVERS)} "
            "send new NICs here"
        )
    if snapshot.datapaths and (cause := _why_nova_lacks_ovsdb(host, nova)):
        return FAILED, f"set ovsdb_connection for nova: {cause}"
    return "ok", f"compute_driver is {nova.driver}"


def _why_nova_lacks_ovsdb(host: Host, nova: Nova) -> str:
    if nova.ovsdb_connection == host.settings.ovsdb_connection:
        return ""
    settings = dataclasses.replace(
        host.settings, ovsdb_connection=nova.ovsdb_connection
    )
    with contextlib.closing(Host(settings)) as nova_host:
        state, detail = _probe(nova_host.until(Deadline.after(3)), Part.OVS)
    return detail if state == FAILED else ""


def _probe(host: Host, part: Part) -> _PartResult:
    try:
        return "ok", host.probe(part)
    except exceptions.XenbridgeError as error:
        return FAILED, str(error)

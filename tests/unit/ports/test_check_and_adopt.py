# SPDX-License-Identifier: Apache-2.0
"""What check reports, and what adopt will move."""

import dataclasses
import pathlib
import re

import pytest

from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Layout,
    LinkState,
    Nic,
    Stray,
    Uplink,
    XapiState,
)
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.ports import adopt
from os_vif_xenbridge.reconcile.facts import Facts, Role
from os_vif_xenbridge.reconcile.findings import port
from os_vif_xenbridge.testing import loading
from tests.unit.ovs.hosts import wiring

ONE = wiring()
RUNS_HERE = {"xapi": XapiState(runs_here=True)}


def link(**state):
    return {"link": LinkState(**state)}


def running(mtu=1500):
    return {"devices": [GuestDevice("vif1.0", mtu)]}


@pytest.mark.parametrize(
    ("kind", "facts", "found"),
    [
        (Kind.OVS, running(), {}),
        (Kind.OVS, link(uplink=Uplink("xbu", 4095)), {}),
        (
            Kind.OVS,
            running() | link(uplink=Uplink("xbu", 4095)),
            {Code.DEAD_VLAN: False},
        ),
        (Kind.OVS, link(has_limit_on_patch=True), {Code.LIMIT_ON_PATCH: True}),
        (Kind.OVS, link(local_port_is_up=True), {Code.LOCAL_PORT_UP: True}),
        (Kind.OVS, RUNS_HERE, {Code.NO_DEVICES: True}),
        (Kind.OVS, running() | RUNS_HERE, {}),
        (Kind.OVS, running(9000), {}),
        (Kind.HYBRID, running(1400), {Code.MTU: True}),
        (
            Kind.OVS,
            {"differences": [Difference(Code.MTU, "", "", "", harmless=True)]},
            {},
        ),
    ],
)
def test_findings_and_whether_repair_fixes_them(kind, facts, found):
    findings = port.findings(
        Facts(
            port_id=ONE.port_id,
            role=Role.OPERATOR,
            settings=loading.settings(),
            nic=Nic(wiring(kind=kind), **facts),
        )
    )
    assert {each.code: each.is_repairable for each in findings} == found


@pytest.mark.parametrize(
    ("second", "codes"),
    [
        (("vif1.0-emu", "", ""), []),
        (("vif2.0", "another", "db-dm"), []),
        (("vif2.0", "one", "db--incoming"), []),
        (("vif2.0", "another", "web"), [Code.SECOND_VM]),
        (("vif2.0", "", ""), [Code.SECOND_VM]),
    ],
)
def test_who_may_share_an_interim_bridge(second, codes):
    name, *guest = second
    devices = [
        GuestDevice("vif1.0", 1500, "one", "db"),
        GuestDevice(name, 1500, *guest),
    ]
    found = port.device_faults(Nic(ONE, devices=devices))
    assert [each.code for each in found] == codes


def test_the_manual_lists_every_code():
    page = pathlib.Path(__file__).parents[3] / "docs/troubleshooting.md"
    table = page.read_text().partition("## The codes")[2]
    listed = re.findall(r"^\| `([a-z0-9-]+)`", table, re.MULTILINE)[1:]
    assert sorted(listed) == sorted(code.value for code in Code)


def stray(**fields):
    usual = {
        "layout": Layout.DIRECT,
        "devices": ["vif1.0", "vif1.0-emu"],
        "bridge": "br-int",
        "integration_bridge": "br-int",
        "port_ids": {ONE.port_id},
        "mac": ONE.mac,
        "instance_id": ONE.instance_id,
    }
    return Stray(**usual | fields)


def verdicts(*strays, **fields):
    snapshot = HostSnapshot(strays=list(strays), **fields)
    return adopt.plan(
        snapshot,
        dataclasses.replace(loading.settings(), has_per_port_bridge=True),
    )


def test_a_stray_with_all_its_ids_gets_the_usual_wiring():
    assert [verdict.wiring for verdict in verdicts(stray())] == [ONE]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"layout": Layout.LINUX_BRIDGE}, "does not record the port"),
        ({"layout": Layout.HYBRID}, "iptables"),
        ({"layout": Layout.PER_PORT_BRIDGE}, "turn off per_port_bridge"),
        ({"is_under_xapi": True}, "set xenapi_url"),
        ({"devices": ["vif1.0", "vif1.1"]}, "not one NIC's"),
        ({"port_ids": set()}, f"--instance {ONE.instance_id}"),
        ({"port_ids": {"a", "b"}}, "ports a and b"),
        ({"port_ids": {"a"}}, "not a UUID"),
        ({"mac": ""}, "nothing records its instance"),
    ],
)
def test_obstacles(fields, words):
    (verdict,) = verdicts(stray(**fields))
    assert verdict.wiring is None
    assert words in verdict.obstacle


def test_two_nics_with_one_port_id_both_stay():
    found = verdicts(stray(), stray(devices=["vif2.0"]))
    assert [verdict.wiring for verdict in found] == [None, None]


def test_an_old_link_without_a_guest_is_ours_only_if_its_port_is_plugged():
    old = stray(layout=Layout.PATCHED, devices=[])
    assert verdicts(old) == []
    (verdict,) = verdicts(old, nics={ONE.port_id: Nic(wiring(mtu=1450))})
    assert verdict.wiring.mtu == 1450

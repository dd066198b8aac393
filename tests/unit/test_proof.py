# SPDX-License-Identifier: Apache-2.0
"""The table of proofs. Each row has the evidence that is not the usual."""

import dataclasses

import pytest

from os_vif_xenbridge.model import proof
from os_vif_xenbridge.model.proof import Driver, Flows, Manager
from os_vif_xenbridge.model.wiring import OPEN, SHUT, Gate, Kind
from tests.unit.ovs.hosts import wiring

PLAIN = dataclasses.replace(wiring(1), vif_name="tap1")
HYBRID = dataclasses.replace(PLAIN, kind=Kind.HYBRID, linux_bridge="qbr1")
TRUNK = dataclasses.replace(PLAIN, integration_bridge="tbr-1")
FILTERING, ACCEPTING = {"tap1": True}, {"tap1": False}
IPTABLES = {"wiring": HYBRID, "driver": Driver.IPTABLES}
LAST_STEP = {"flows": Flows.ANTI_SPOOFING}
UNKNOWN = {"driver": None}
FINISHED = {"agent_has_finished": True}
OVN = {"manager": Manager.OVN}


def port(flows=Flows.NO_FILTER, is_wired=True, vlan=0):
    return proof.FilteredPort("p", "br-int", "", 5, is_wired, vlan, flows)


def kernel(driver, rules=()):
    firewall = driver and proof.AgentFirewall(driver, "")
    return proof.KernelEvidence(firewall, dict(rules))


def gate(
    wiring=PLAIN,
    driver=Driver.FLOWS,
    rules=(),
    flows=Flows.NO_FILTER,
    is_wired=True,
    **fields,
):
    """The gate of a running guest, which is shut in front of a tagged port."""
    usual = {
        "manager": Manager.AGENT,
        "gate": SHUT,
        "has_guest": True,
        "ports": [port(flows, is_wired)],
    }
    switch = proof.SwitchEvidence(**usual | fields)
    return proof.of_ovs_port(
        wiring, switch, lambda: kernel(driver, rules)
    ).gate


ROWS = {
    "no manager": ({"manager": None, "ports": []}, OPEN),
    "no uplink": ({"ports": []}, SHUT),
    "an old tag": (FINISHED, SHUT),
    "filtered": ({"flows": Flows.FIREWALL}, OPEN),
    "disabled": ({"flows": Flows.FIREWALL, "is_wired": False}, SHUT),
    "flows lost": ({"flows": Flows.LOST, "gate": OPEN} | UNKNOWN, SHUT),
    "vswitchd stuck": ({"flows": Flows.NO_ANSWER, "gate": OPEN}, OPEN),
    "vswitchd stuck at a shut gate": ({"flows": Flows.NO_ANSWER}, SHUT),
    "rules alone": (IPTABLES | {"rules": FILTERING}, SHUT),
    "flows alone": (IPTABLES | LAST_STEP, SHUT),
    "rules and flows": (IPTABLES | LAST_STEP | {"rules": FILTERING}, OPEN),
    "no port security": (IPTABLES | {"rules": ACCEPTING}, OPEN),
    "rules for a plain port": (
        IPTABLES | LAST_STEP | {"wiring": PLAIN, "rules": FILTERING},
        SHUT,
    ),
    "hybrid, openvswitch": ({"wiring": HYBRID, "flows": Flows.FIREWALL}, OPEN),
    "noop": ({"driver": Driver.NOOP}, OPEN),
    "noop, not wired": ({"driver": Driver.NOOP, "is_wired": False}, SHUT),
    "agent unseen": (UNKNOWN, SHUT),
    "agent unseen, last step": (UNKNOWN | LAST_STEP, OPEN),
    "agent unseen, finished": (UNKNOWN | FINISHED, OPEN),
    "agent unseen, its tables seen": (
        UNKNOWN | FINISHED | {"has_firewall_tables": True},
        SHUT,
    ),
    "agent restarts": (UNKNOWN | {"gate": OPEN}, OPEN),
    "a start after a reboot": (
        UNKNOWN | FINISHED | {"gate": OPEN, "has_guest": False},
        SHUT,
    ),
    "flows unseen": ({"flows": None}, SHUT),
    "flows unseen, finished": ({"flows": None} | FINISHED, OPEN),
    "ovn, bound": (OVN | {"flows": Flows.FIREWALL}, OPEN),
    "ovn, after a reboot": (OVN | {"flows": Flows.LOST}, SHUT),
    "ovn, no port security yet": (OVN, SHUT),
    "a new subport": (
        {
            "wiring": TRUNK,
            "gate": OPEN,
            "ports": [port(Flows.FIREWALL), port(vlan=7)],
        },
        Gate((0,)),
    ),
    "subports to come": (
        {"wiring": TRUNK, "flows": Flows.FIREWALL, "is_complete": False},
        Gate((0,)),
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_an_ovs_port(name):
    given, expected = ROWS[name]
    assert gate(**given) == expected


@pytest.mark.parametrize(
    ("driver", "rules", "expected"),
    [
        (None, {}, OPEN),
        (Driver.NOOP, {}, OPEN),
        (Driver.IPTABLES, {"tap2": True}, SHUT),
        (Driver.IPTABLES, FILTERING, OPEN),
        (Driver.IPTABLES, ACCEPTING, OPEN),
    ],
)
def test_a_linux_bridge_port(driver, rules, expected):
    found = proof.of_linux_bridge_port(PLAIN, kernel(driver, rules))
    assert found.gate == expected

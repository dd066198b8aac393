# SPDX-License-Identifier: Apache-2.0
"""What the host should make of neutron's view of a port."""

import dataclasses

import pytest

from os_vif_xenbridge.host.backoff import Backoff
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import GuestDevice, HostSnapshot, Nic
from os_vif_xenbridge.ops import reconcile
from os_vif_xenbridge.ops.neutron.client import Agent, NeutronPort
from os_vif_xenbridge.ops.neutron.view import NeutronView
from tests.unit.ovs.hosts import wiring

ONE = wiring(mtu=1450)
PORT = NeutronPort(
    id=ONE.port_id, mac=ONE.mac, network_id="net", host="here", vif_type="ovs"
)
VIEW = NeutronView(
    host="here",
    plugged={ONE.port_id: ONE},
    ports={ONE.port_id: PORT},
    mtus={"net": 9000},
)


def compared(view, nic=None, **port):
    nic = nic or Nic(ONE)
    ports = {ONE.port_id: dataclasses.replace(PORT, **port)}
    view = dataclasses.replace(view, ports=ports)
    reconcile.compare(HostSnapshot(nics={ONE.port_id: nic}), view)
    return nic


def test_neutron_wins():
    assert compared(VIEW).wanted == dataclasses.replace(ONE, mtu=9000)


def test_a_plug_that_is_newer_than_the_answer_wins():
    nic = compared(VIEW, Nic(dataclasses.replace(ONE, mtu=1400)))
    assert (nic.wanted, nic.faults) == (None, [])


def test_an_answer_from_before_an_outage_changes_nothing():
    nic = compared(VIEW.after_failure("down"), is_enabled=False)
    assert (nic.wanted, nic.is_disabled) == (None, True)


@pytest.mark.parametrize("is_running", [True, False])
def test_novas_port_is_only_reported(is_running):
    device = GuestDevice(naming.guest_device_name(ONE.port_id), 1450)
    nic = compared(
        dataclasses.replace(VIEW, runs_nova=not is_running),
        Nic(ONE, devices=[device] * is_running),
        device_id=ONE.instance_id,
    )
    assert nic.wanted is None
    assert ["hard-reboot" in fault.remedy for fault in nic.faults] == [True]


@pytest.mark.parametrize(
    ("port", "code"),
    [
        ({"host": ""}, "not-bound-here"),
        ({"vif_type": "binding_failed"}, "not-bound-here"),
        ({"vif_details": {"ovs_hybrid_plug": True}}, "wrong-kind"),
        ({"vif_details": {"bridge_name": "tbr-a b"}}, "neutron-unknown"),
        ({"vif_details": {"bridge_name": 7}}, "neutron-unknown"),
    ],
)
def test_a_port_that_cannot_be_followed(port, code):
    nic = compared(dataclasses.replace(VIEW, mtus={}), **port)
    assert (nic.wanted, [f.code.value for f in nic.faults]) == (None, [code])


@pytest.mark.parametrize(
    ("found", "neutrons", "wanted"),
    [
        ("br-int", "tbr-1", "tbr-1"),
        ("tbr-1", "br-int", "br-int"),
        ("br-mine", "br-int", "br-mine"),
        ("tbr-1", None, "tbr-1"),
    ],
)
def test_only_a_trunk_changes_the_bridge(found, neutrons, wanted):
    assert reconcile.bridge_for(found, neutrons) == wanted


def test_a_replaced_agent_and_a_dead_dhcp_agent_are_no_findings():
    agents = [
        Agent("Open vSwitch agent", is_alive=False),
        Agent("DHCP agent", is_alive=False),
        Agent("OVN Controller Gateway agent", is_alive=True),
    ]
    for some, count in ((agents, 0), (agents[:2], 1)):
        snapshot = reconcile.compare(HostSnapshot(), NeutronView(agents=some))
        assert len(snapshot.neutron_faults) == count


def test_a_repeated_repair_waits_longer_each_time(monkeypatch):
    backoff, allowed = Backoff(), []
    for now in range(2000):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        allowed += [now] * backoff.allows("port")
    assert allowed == [0, 10, 30, 70, 150, 310, 630, 1230, 1830]

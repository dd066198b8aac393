# SPDX-License-Identifier: Apache-2.0
"""The switch gets a detour's flows one by one, and drops them one by one."""

import dataclasses
import re
from types import SimpleNamespace

import pytest

from os_vif_xenbridge.ovs import detour
from tests.unit.reconcile.facts import WIRING

EXIT = SimpleNamespace(
    name="int-br-phys", ofport=1, type="patch", is_live=True
)
SWITCH = SimpleNamespace(
    port=lambda name: SimpleNamespace(tag=3, ofport=7),
    ports_on=lambda bridge: [EXIT],
)


@pytest.mark.parametrize("waiting_bridge", ["", "xbn0a1b2c3d-4e"])
def test_no_flow_ever_leads_to_the_agents_own_delivery(waiting_bridge):
    wiring = dataclasses.replace(WIRING, waiting_bridge=waiting_bridge)
    first, *others = flows = detour.flows(wiring, 12, False, SWITCH)
    assert all("resubmit(,94)" in flow for flow in others)
    assert re.search("table=94,.*actions=mod_vlan_vid:3,output:1$", first)
    longest, *rest = (int(re.search(r"timeout=(\d+)", f)[1]) for f in flows)
    assert longest > max(rest) + 1

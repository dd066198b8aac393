# SPDX-License-Identifier: Apache-2.0
"""Which of neutron's agents are this host's."""

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.neutron import hostname
from os_vif_xenbridge.neutron.hostname import Agent


def ovs(host, is_alive=True):
    return Agent("Open vSwitch agent", is_alive, host)


@pytest.mark.parametrize(
    ("option", "agents", "found"),
    [
        ("xen1.example.com", [ovs("xen1"), ovs("xen10")], "xen1"),
        ("xen1  # the first", [ovs("xen1")], "xen1"),
        ("xen1;the first", [ovs("xen1")], "xen1"),
        ('"xen1" # the first', [ovs("xen1")], "xen1"),
        ("XEN1.", [ovs("Xen1")], "Xen1"),
        ("xen1", [ovs("xen1", False), ovs("xen1.a.org")], "xen1.a.org"),
        ("xen1.a.org", [ovs("xen1"), ovs("xen1.a.org", False)], "xen1"),
        ("xen1", [ovs("xen1"), ovs("xen1.a.org")], "xen1"),
        ("xen1", [ovs("xen1", False)], "xen1"),
        ("xen1.a.org", [ovs("xen1.b.org")], None),
        ("10", [ovs("10.0.0.1")], None),
        ("xen1", [Agent("DHCP agent", True, "xen1")], None),
    ],
)
def test_the_name_is_the_live_agents(option, agents, found):
    own = hostname.own_agents([hostname.without_comment(option)], agents)
    assert [agent.host for agent in own] == ([found] if found else [])


def test_two_live_agents_that_fit_are_named():
    agents = [ovs("xen1.a.org"), ovs("xen1.b.org")]
    with pytest.raises(exceptions.UsageError, match=r"a\.org and xen1\.b"):
        hostname.own_agents(["xen1"], agents)

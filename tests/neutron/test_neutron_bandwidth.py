# SPDX-License-Identifier: Apache-2.0
"""The agent's qos_meter_bandwidth, which needs no veth link."""

import pytest

from tests.neutron import tenants
from tests.support import rates

METERS = "[ovs]\nqos_meter_bandwidth = true"


@pytest.mark.parametrize(
    ("agent_options", "link_type", "direction"),
    [
        pytest.param(
            METERS,
            "veth",
            "egress",
            id="meter-veth-egress",
            marks=pytest.mark.soak,
        ),
        pytest.param(METERS, "patch", "egress", id="meter-patch-egress"),
        pytest.param(METERS, "patch", "ingress", id="meter-patch-ingress"),
    ],
)
def test_a_limit_holds_for_both_devices(net, plugin, link_type, direction):
    plugin(link_type=link_type)
    port = net.port()
    nic = net.boot(port)
    # An ingress meter matches on the VLAN tag, which frames from this host
    # do not have yet.
    peer = net.remote_peer()
    rates.await_full_speed(nic.tap, peer, direction)

    port.update(qos_policy_id=tenants.bandwidth_limit(rates.LIMIT, direction))
    net.await_agent()
    port.plug()  # Must leave neutron's settings alone.

    rates.assert_limited(nic, peer, direction)

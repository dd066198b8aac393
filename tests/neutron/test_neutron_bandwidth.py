# SPDX-License-Identifier: Apache-2.0
"""Which of neutron's bandwidth limits hold on which kind of link."""

import pytest

from tests.neutron import tenants
from tests.support import rates

METERS = "[ovs]\nqos_meter_bandwidth = true"


def test_an_ingress_limit_is_lost_on_a_patch_port(net, xenbridge):
    policy = tenants.bandwidth_limit(rates.LIMIT, "ingress")
    nic = net.boot(net.port(qos_policy_id=policy))

    assert xenbridge.codes() == {"limit-on-patch": "warning"}
    rates.await_full_speed(nic.tap, net.peer, "ingress")


@pytest.mark.parametrize(
    ("agent_options", "link_type", "direction"),
    [
        pytest.param("", "veth", "ingress", id="queue-veth-ingress"),
        pytest.param(METERS, "veth", "egress", id="meter-veth-egress"),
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

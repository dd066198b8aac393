# SPDX-License-Identifier: Apache-2.0
"""The agent's dhcp extension, which answers in place of a DHCP server."""

import pytest

from tests.neutron import tenants


@pytest.fixture
def agent_options():
    return "[agent]\nextensions = qos,dhcp"


def test_why_takes_an_answer_from_the_agent_for_healthy(net, ovs, xenbridge):
    port = net.port()
    net.boot(port)
    net.await_agent()
    flows = ovs.ofctl("dump-flows", "br-int", "-O", "OpenFlow13", "table=77")
    assert port.mac in flows

    steps = xenbridge.why(port.id, "--from-neutron", status=0)
    assert steps["integration-bridge"][0] == "ok"

    port.update(admin_state_up=False)
    tenants.await_status("DOWN", port)
    xenbridge.why(port.id, status=1)

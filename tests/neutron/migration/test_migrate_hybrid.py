# SPDX-License-Identifier: Apache-2.0
"""Moves between hosts whose OVS agents use the iptables firewall."""

import pytest

from tests.neutron.migration import checks


@pytest.fixture(scope="module")
def hosts_agent_options():
    return "[securitygroup]\nfirewall_driver = iptables_hybrid"


@pytest.mark.parametrize(
    "program", [pytest.param("xl", marks=pytest.mark.soak), "xenbridge"]
)
def test_a_hybrid_port(net, boot, source, target, program):
    guest = boot()
    with checks.undisturbed(guest, net.peer):
        source.run(program, "migrate", guest.name, "xen2", timeout=300)
        checks.assert_at_rest(guest, target, source, net.peer, patience=90)
    assert target.ovs.carriers(guest.port.id) == [f"qvo{guest.port.id[:11]}"]

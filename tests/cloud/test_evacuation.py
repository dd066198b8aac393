# SPDX-License-Identifier: Apache-2.0
"""One of two Xen hosts loses its power, and comes back."""

import pytest

from tests.cloud import compute, tenants
from tests.cloud.checks import assert_networked
from tests.cloud.controller import openstack

pytestmark = pytest.mark.usefixtures("beta")


@pytest.fixture
def pv(beta, networks, catalogue, empty_host):
    return tenants.boot(beta, "pv", [tenants.Port(networks.red, "open")])


def test_evacuate_and_the_return_of_the_old_host(dom0, beta, pv, empty_host):
    (port,) = pv.ports
    service = "compute", "service", "set", beta.name, compute.NOVA
    beta.lose_power()
    try:
        openstack(*service, "--down")
        # Later versions of the API leave the server stopped.
        openstack("--os-compute-api-version=2.94", "server", "evacuate", pv.id)
        pv.require("ACTIVE")
        assert pv.host() == dom0.name
        assert_networked(pv)
    finally:
        beta.regain_power()
    revision = port.show()["revision_number"]
    with pv.pinging(port.network.neighbour.address) as echoes:
        with beta.starting_nova_compute():
            beta.start_services()
            beta.start_agent()
        beta.await_idle_agent()
    assert echoes == list(range(len(echoes)))
    assert port.show()["revision_number"] == revision
    assert beta.holdings() == empty_host
    openstack(*service, "--up")

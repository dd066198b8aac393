# SPDX-License-Identifier: Apache-2.0
"""The guide, on Debian's own packages of Xen, libvirt, nova and neutron."""

import pytest

from tests.cloud import compute, tenants
from tests.cloud.checks import assert_networked
from tests.cloud.controller import openstack


@pytest.fixture
def host(request, compute_host, control_plane):
    with compute_host(request, "debian", compute.DebianDom0) as host:
        yield host
        # For an hour, the scheduler would take it for alive. The API waits
        # for the host's answer, so this comes before its end.
        service = "compute", "service", "set", host.name, compute.NOVA
        openstack(*service, "--disable")


def test_a_guest_boots_on_a_host_that_follows_the_guide(
    host, networks, catalogue
):
    host.run("sh", "-ec", compute.guides_commands("xenbridge status"))
    pid = host.run("pidof", "libvirtd")
    label = host.run("cat", f"/proc/{pid}/attr/current")
    assert label == "libvirtd (enforce)"
    assert "for [spice] enabled in /etc/nova/nova.conf" in host.nova_log()

    before = host.holdings()
    server = tenants.boot(host, "pv", [tenants.Port(networks.red, "open")])
    assert_networked(server)
    assert host.xenbridge("check") == (0, [])
    server.delete()
    assert host.holdings() == before

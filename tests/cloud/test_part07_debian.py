# SPDX-License-Identifier: Apache-2.0
"""The guide, on Debian's own packages of Xen, libvirt, nova and neutron."""

from tests.cloud import compute, tenants
from tests.cloud.checks import assert_networked


def test_a_guest_boots_on_a_host_that_follows_the_guide(
    further_host, networks, catalogue
):
    with further_host("debian", compute.DebianDom0, "debian") as host:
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

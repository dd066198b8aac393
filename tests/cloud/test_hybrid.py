# SPDX-License-Identifier: Apache-2.0
"""Neutron's agent with the iptables_hybrid firewall."""

from tests.cloud import compute
from tests.cloud.checks import assert_networked
from tests.cloud.controller import openstack


def test_a_guest_behind_a_hybrid_port(dom0, boot):
    dom0.run("modprobe", "br_netfilter")
    dom0.use_firewall("iptables_hybrid")
    try:
        server = boot("pv")
        (port,) = server.ports
        assert dom0.carriers(port) == [f"qvo{port.id[:11]}"]
        assert_networked(server)
        openstack("port", "set", port.id, "--no-security-group")
        compute.await_slowly(lambda: not port.answers(), "the group to block")
        server.delete()
    finally:
        dom0.use_firewall("openvswitch")

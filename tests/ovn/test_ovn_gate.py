# SPDX-License-Identifier: Apache-2.0
"""OVN needs no setting, and its old mark on a port proves nothing."""

from tests.support import daemon as daemons
from tests.support import traffic, uplinks


def test_a_new_link_is_a_veth(ovn, ovs):
    port = ovn.add_port("net", 1)
    port.plug()
    assert uplinks.is_veth(ovs, port)


def test_a_patch_becomes_a_veth_unless_it_was_chosen(
    ovn, ovs, plugin, peer, xenbridge
):
    plugin(link_type="patch")
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)
    seen = uplinks.identity(ovs, port)
    xenbridge.configure(ovsdb_connection=ovs.connection, link_type="patch")
    assert "remove link_type" in xenbridge("check", status=1).stdout

    xenbridge.configure(ovsdb_connection=ovs.connection)
    with (
        traffic.Forbidden(nic.tap, port, peer) as frames,
        daemons.Daemon(xenbridge) as daemon,
    ):
        uplinks.await_veth(ovs, port)
        frames.await_network()
        daemon.await_codes({})
    assert (uplinks.identity(ovs, port), frames.passed) == (seen, 0)


def test_after_a_cold_start_the_gate_waits_for_the_flows(ovn, ovs, peer):
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)
    ovn.controller.kill()
    with ovs.vswitchd.dead():
        pass
    ovs.await_vswitchd()
    ids = ovs.row("Interface", uplinks.name(port))["external_ids"]
    assert "ovn-installed" in ids
    port.plug()
    assert not uplinks.is_gate_open(ovs, port)

    ovn.controller.start()
    traffic.await_ping(nic, peer)

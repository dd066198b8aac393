# SPDX-License-Identifier: Apache-2.0
"""``xenbridge why`` on the flows that ovn-controller writes."""

import re

from tests.support import traffic, uplinks


def test_port_security(ovn, ovs, peer, link_type, xenbridge):
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)
    traffic.await_ping(nic, peer)
    steps = xenbridge.why(port.id, status=0)
    assert [k for k, (state, _) in steps.items() if state != "ok"] == ["guest"]
    is_patch = not uplinks.is_veth(ovs, port)
    assert list(xenbridge.codes()) == ["patch-under-ovn"] * is_patch

    nic.tap.disuse()
    nic.tap.use("192.0.2.99")
    ovs.settle()
    assert nic.ping(peer.address) == 0
    cause = xenbridge.cause(port.id)
    assert cause.startswith("port-security: ")
    assert f"192.0.2.99 at {port.mac}" in cause


def test_a_guest_that_is_alone_then_disabled_then_of_another_mac(
    ovn, xenbridge
):
    port = ovn.add_port("net", 1)
    ovn.boot(port)
    assert xenbridge.why(port.id, status=0)["integration-bridge"][0] == "ok"

    ovn.nbctl("lsp-set-enabled", port.id, "disabled")
    ovn.sync()
    assert "the port is disabled" in xenbridge.cause(port.id)

    ovn.nbctl("lsp-set-enabled", port.id, "enabled")
    ovn.nbctl("lsp-set-port-security", port.id, "02:00:00:00:00:01 192.0.2.1")
    ovn.sync()
    assert "port security has another MAC" in xenbridge.cause(port.id)


def test_a_port_that_ovn_has_not_bound(ovn, xenbridge):
    port = ovn.add_port("net", 1)
    ovn.nbctl("lsp-set-options", port.id, "requested-chassis=other")
    ovn.sync()
    port.plug()
    ovn.start_guest(port)
    cause, findings = xenbridge.cause(port.id), xenbridge("check", status=1)
    assert cause.startswith("uplink: ")
    assert xenbridge.codes().keys() == {"not-wired", "gate-shut"}
    assert not re.search("agent|VLAN|4095", cause + findings.stdout)


def test_a_group_that_lets_nothing_out_is_no_fault(ovn, xenbridge):
    port = ovn.add_port("net", 1)
    ovn.nbctl("acl-add", "secured", "from-lport", 1003, "ip", "drop")
    ovn.boot(port)
    xenbridge.why(port.id, status=0)


def test_br_int_has_lost_its_flows(ovn, ovs, xenbridge):
    port = ovn.add_port("net", 1)
    ovn.boot(port)
    ovs.ofctl("del-flows", "br-int")
    assert "br-int should have flows" in xenbridge.cause(port.id)
    assert xenbridge.codes()["no-flows"] == "error"


def test_a_port_whose_dhcp_ovn_answers_is_healthy(ovn, ovs, xenbridge):
    port = ovn.add_port("net", 1)
    options = (
        'options={server_id="192.0.2.254",server_mac="02:00:00:00:00:fe",'
        'lease_time="60"}'
    )
    dhcp = ovn.nbctl("create", "DHCP_Options", "cidr=192.0.2.0/24", options)
    ovn.nbctl("lsp-set-dhcpv4-options", port.id, dhcp)
    ovn.boot(port)
    assert "tp_dst=67 actions=controller(" in ovs.ofctl("dump-flows", "br-int")

    assert xenbridge.why(port.id, status=0)["integration-bridge"][0] == "ok"

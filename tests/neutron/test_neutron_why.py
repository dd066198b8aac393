# SPDX-License-Identifier: Apache-2.0
"""``xenbridge why`` on the flows that the real agent writes."""

from tests.neutron import tenants
from tests.support import traffic


def test_port_security(net, ovs, xenbridge):
    port = net.port()
    nic = net.boot(port)
    traffic.await_ping(nic, net.peer)
    steps = xenbridge.why(port.id, "--from-neutron", status=0)
    assert [k for k, (state, _) in steps.items() if state != "ok"] == ["guest"]
    assert xenbridge.codes() == {}

    nic.tap.disuse()
    nic.tap.use("192.0.2.1")
    ovs.settle()
    assert nic.ping(net.peer.address) == 0
    cause = xenbridge.cause(port.id)
    assert cause.startswith("port-security: ")
    assert f"192.0.2.1 at {port.mac}" in cause


def test_a_port_that_is_disabled_or_bound_elsewhere(net, xenbridge):
    port = net.port()
    net.boot(port)

    port.update(admin_state_up=False)
    tenants.await_status("DOWN", port)
    net.await_agent()
    assert xenbridge.cause(port.id).startswith("uplink: ")
    assert "administratively down" in xenbridge.cause(
        port.id, "--from-neutron"
    )
    assert xenbridge.codes()["dead-vlan"] == "error"

    port.update(**{"binding:host_id": "other"})
    assert "bound to other" in xenbridge.cause(port.id, "--from-neutron")
    tenants.call("DELETE", f"ports/{port.id}")
    assert "has no port" in xenbridge.cause(port.id, "--from-neutron")


def test_a_port_that_was_plugged_with_another_mac(net, xenbridge):
    port = net.port()
    real, port.vif.address = port.mac, "fa:16:3e:ff:ff:01"
    net.boot(port)
    assert f"address {real}, but" in xenbridge.cause(port.id, "--from-neutron")


def test_the_founding_bug(net, xenbridge):
    port = net.port()
    wired, missed = net.wired_and_missed(net.start_without_plugin(port))
    cause = xenbridge.cause(port.id, "--from-neutron")
    assert f"wired {wired.name} but not {missed.name}; run" in cause


def test_br_int_has_lost_its_flows(neutron, net, ovs, xenbridge):
    port = net.port()
    nic = net.boot(port)
    with neutron.agent_stopped():
        ovs.ofctl("del-flows", "br-int", "-O", "OpenFlow13")
        assert "br-int should have flows" in xenbridge.cause(port.id)
        assert xenbridge.codes()["no-flows"] == "error"
    traffic.await_ping(nic, net.peer)
    xenbridge.why(port.id, status=0)


def test_the_networks_flows_are_lost(net, ovs, xenbridge):
    port = net.port()
    traffic.await_ping(net.boot(port), net.peer)
    assert xenbridge.why(port.id, status=0)["other-hosts"][0] == "ok"
    vlan = tenants.call("GET", f"networks/{net.id}")[
        "provider:segmentation_id"
    ]
    ovs.ofctl("del-flows", "br-int", f"table=0,dl_vlan={vlan}")
    assert "reaches only this host" in xenbridge.cause(port.id)

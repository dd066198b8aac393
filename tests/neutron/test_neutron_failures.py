# SPDX-License-Identifier: Apache-2.0
"""Neutron, or a proxy in front of it, fails or answers nonsense."""

import json
import time

from os_vif_xenbridge.testing import commands
from tests.neutron import tenants
from tests.support import daemon as daemons

PLUG = ("plug", "--from-neutron", "--port")


def host_of(port):
    return tenants.call("GET", f"ports/{port.id}")["binding:host_id"]


def lose_the_reply(forward):
    forward()
    return 504, "Gateway Timeout"


def in_turn(*hooks):
    """Use each hook once, and the last one from then on."""
    left = list(hooks)
    return lambda *call: (left.pop(0) if left[1:] else left[0])(*call)


def test_a_lost_reply_or_request_of_a_bind(net, proxy, xenbridge):
    for first in (lose_the_reply, lambda forward: (503, "")):
        port = net.unbound_port()
        proxy.on_put = in_turn(first, lambda forward: forward())
        xenbridge(*PLUG, port.id)
        assert host_of(port) == "dom0"
        assert port.id in xenbridge.by_port("list")


def test_a_failed_plug_unbinds_though_replies_are_lost(net, proxy, xenbridge):
    port = net.unbound_port()
    proxy.on_put = lose_the_reply
    xenbridge(*PLUG, port.id, "--bridge", "br-absent", status=1)
    assert not host_of(port)


def test_wait_outlasts_a_503(ovs, net, proxy, xenbridge):
    port, refused = net.unbound_port(), []

    def refuse_twice_after_the_plug(url):
        if len(refused) < 2 and port.bridge in ovs.bridges():
            refused.append(url)
            return 503, ""
        return None

    proxy.spoil = refuse_twice_after_the_plug
    xenbridge(*PLUG, port.id, "--wait")
    assert (len(refused), port.status) == (2, "ACTIVE")


def only(path, status, body):
    text = body if isinstance(body, str) else json.dumps(body)
    return lambda url: (status, text) if url.path.endswith(path) else None


def test_the_daemon_changes_nothing_that_it_cannot_confirm(
    ovs, make_network, proxy, xenbridge
):
    net = make_network(mtu=1400)
    port = net.port()
    xenbridge(*PLUG, port.id, "--wait")
    tenants.call("PUT", f"networks/{net.id}", {"network": {"mtu": 1450}})
    shown = tenants.call("GET", f"ports/{port.id}")
    # In the order of a poll's requests, so that no poll slips between two.
    spoilers = {
        "503": only("", 503, ""),
        "401": only("", 401, ""),
        "timed out": lambda url: time.sleep(4),
        "cannot see neutron's agents": only("/agents", 200, {"agents": []}),
        "list its ports: the reply": only("/ports", 200, "<html>"),
        "not a unicast MAC": only(
            "/ports", 200, {"ports": [shown | {"mac_address": "x; y"}]}
        ),
        "is not of type int": only(
            "/networks", 200, {"networks": [{"id": net.id, "mtu": "big"}]}
        ),
        "MTU 1 is not between": only(
            "/networks", 200, {"networks": [{"id": net.id, "mtu": 1}]}
        ),
    }
    xenbridge.configure(
        "[DEFAULT]\nhost = dom0\n",
        ovsdb_connection=ovs.connection,
        neutron_poll_interval=1,
        timeout=3,
    )
    before, proxy.spoil = ovs.configuration(), spoilers["503"]
    with daemons.Daemon(xenbridge) as daemon:
        for cause, proxy.spoil in spoilers.items():
            daemon.await_log(cause)
            assert daemon.codes() == {"neutron-unknown": "warning"}
            assert ovs.configuration() == before

        proxy.spoil = lambda url: None
        commands.wait_until(
            lambda: ovs.row("Interface", port.bridge)["mtu"] == 1450, "the MTU"
        )
        proxy.requests.clear()
        commands.wait_until(lambda: len(proxy.requests) > 8, "more polls")
    for request in proxy.requests:
        assert any(f"{key}=" in request for key in ("host", "host_id", "id"))


def test_check_and_repair_do_the_same_once(make_network, xenbridge):
    net = make_network(mtu=1400)
    port = net.port()
    xenbridge(*PLUG, port.id, "--wait")
    nic = net.start_guest(port)
    xenbridge("repair", port.id)
    tenants.call("PUT", f"networks/{net.id}", {"network": {"mtu": 1500}})
    assert xenbridge.codes() == {}
    assert xenbridge.codes("--from-neutron") == {"outdated": "error"}

    assert xenbridge.results("repair", "--from-neutron") == {
        port.id: "repaired"
    }

    assert xenbridge.codes("--from-neutron") == {}
    commands.wait_until(
        lambda: nic.ping(net.peer.address, size=1472) == 3, "large echoes"
    )

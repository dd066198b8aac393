# SPDX-License-Identifier: Apache-2.0
"""A plug that succeeds has left wiring that passes frames."""

import json
import subprocess
import sys

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import commands, guests, loading, ports
from tests.support import traffic

TRUNK = "tbr-0a1b2c3d-4"

STP, LACP, DOT1X, LLDP = (f"01:80:c2:00:00:{n:02x}" for n in (0, 2, 3, 14))
CDP = "01:00:0c:cc:cc:cc"


@pytest.mark.parametrize("link_type", ["patch", "veth"])
def test_a_running_guests_port_moves_to_a_trunk_and_back(
    ovs, plugin, router, link_type
):
    plugin(link_type=link_type)
    port = ports.port()
    port.plug()
    nic = guests.start(ovs, port, 1, "10.0.3.10")

    ports.port(bridge=TRUNK).plug()
    on_trunk = guests.neighbour(ovs, 3, "10.0.3.2", bridge=TRUNK)
    ovs.bind(port.id, 3)
    assert nic.ping(on_trunk.address) == 3

    port.plug()
    ovs.bind(port.id, 3)
    assert nic.ping(router.address) == 3


def test_a_moved_patch_works_before_anything_else_changes(ovs, plugin):
    """Any later change, such as a tag, would hide a patch with no peer."""
    plugin(isolate_vif=False)
    ovs.add_bridge("br-two")
    peers = {}
    for number, bridge in enumerate(("br-two", "br-int"), 1):
        peer = guests.neighbour(ovs, 3, f"10.0.3.{number}", bridge=bridge)
        ovs.vsctl("clear", "Port", peer.name, "tag")
        peers[bridge] = peer
    port = ports.port()
    port.plug()
    nic = guests.start(ovs, port, 1, "10.0.3.10")
    for bridge in [*peers] * 2:
        ports.port(bridge=bridge).plug()
        ovs.settle()
        assert nic.ping(peers[bridge].address) == 3


FORK = """
import os, sys, os_vif
from oslo_config import cfg
from os_vif_xenbridge.testing import ports

cfg.CONF(["--config-file", sys.argv[1]])
os_vif.initialize()
port = ports.port(1, sys.argv[2])
port.plug()
if not (child := os.fork()):
    port.unplug()
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
port.plug()
"""


@pytest.mark.parametrize("kind", ["ovs", "hybrid"])
def test_both_sides_of_a_fork_work(ovs, router, tmp_path, kind):
    path = loading.write_config(
        tmp_path / "nova.conf", ovsdb_connection=ovs.connection
    )
    subprocess.run([sys.executable, "-c", FORK, path, kind], check=True)
    port = ports.port(1, kind)
    ovs.bind(port.id, 3)
    assert guests.start(ovs, port, 1, "10.0.3.10").ping(router.address) == 3


def carried(one, other, addresses):
    with one.wire() as near, other.wire() as far:
        tokens = {near.send(address): address for address in addresses}
        return {tokens[t] for t in far.collect(tokens) if t in tokens}


def test_link_local_protocols_pass_as_on_a_wire(ovs, port, running, router):
    ovs.vsctl("set", "Bridge", "br-int", "other_config:forward-bpdu=true")
    protocols = {STP, LACP, DOT1X, LLDP, CDP}
    # As the first release made the bridge.
    ovs.vsctl("remove", "Bridge", port.bridge, "other_config", "forward-bpdu")
    ovs.settle()
    with running.tap.wire() as near, router.wire() as far:
        assert far.misses(near.send(LLDP))

    with traffic.PingStream(running.tap, router) as stream:
        port.plug()
    assert stream.lost == 0
    ovs.settle()
    assert carried(running.vif, router, protocols) == protocols
    assert carried(router, running.vif, protocols) == protocols


def test_a_linux_interim_bridge_carries_all_that_linux_lets_it(plugin):
    port = ports.port(1, "linuxbridge")
    port.plug()
    commands.run(
        *("ip", "link", "set", "brq-test", "type", "bridge"),
        *("group_fwd_mask", "0xfff8"),
    )
    device = guests.start(None, port, 1).vif
    peer = guests.Device("peer", "02:00:00:00:00:01")
    peer.enslave("brq-test")
    protocols = {STP, DOT1X, LLDP, CDP}
    assert carried(device, peer, protocols) == protocols


def test_a_bridge_interface_that_is_not_on_the_bridge_is_told_of(
    plugin, caplog
):
    port = ports.port(1, "linuxbridge")
    port.vif.network.bridge_interface = "eth1"
    eth1 = guests.Device("eth1", "02:00:00:00:00:01", "10.0.3.1")
    port.plug()
    assert "bridge_interface 'eth1' was not put on brq-test" in caplog.text

    caplog.clear()
    eth1.enslave("brq-test")
    port.plug()
    assert "eth1" not in caplog.text
    assert guests.start(None, port, 1, "10.0.3.10").ping(eth1.address) == 3


def test_a_bond_on_an_interim_bridge_fails_no_call(ovs, port, running, router):
    for name in ("one", "two"):
        guests.Device(name, "02:00:00:00:00:09")
    ovs.vsctl("add-bond", port.bridge, "bond0", "one", "two", "tag=9")
    port.plug()
    ports.port(2).plug()
    assert ovs.row("Port", "bond0")["tag"] == []
    assert running.ping(router.address) == 3


def test_an_emptied_database_is_named(ovs, plugin, port, fails):
    plugin(timeout=1)
    port.plug()
    ovs.vswitchd.kill()
    delete = {"op": "delete", "table": "Open_vSwitch", "where": []}
    commands.run(
        *("ovsdb-client", "transact", ovs.connection),
        json.dumps(["Open_vSwitch", delete]),
    )
    with fails(exceptions.TimedOutError, "has an empty database"):
        port.plug()


@pytest.mark.parametrize("name", ["web\u3000one", "a\xa0b", "👩\u200d💻 <&>"])
def test_any_name_plugs(ovs, port, nic, router, name):
    port.instance.name = name
    port.plug()
    nic.attach(ovs, port.bridge)
    ovs.bind(port.id, 3)
    assert nic.ping(router.address) == 3

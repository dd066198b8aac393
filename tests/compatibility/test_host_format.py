# SPDX-License-Identifier: Apache-2.0
"""A past release plugs, and the present code takes the host over."""

import contextlib
import json

import pytest

from os_vif_xenbridge.testing import (
    certificates,
    commands,
    guests,
    loading,
    ports,
)
from tests.support import command, traffic
from tests.support.xapi import dom0, fake, servers

PLUG = """
import json, sys, os_vif, os_vif_xenbridge
from oslo_config import cfg
from os_vif_xenbridge.testing import ports

assert os_vif_xenbridge.__file__.startswith(sys.prefix)
cfg.CONF(["--config-file", sys.argv[1]])
os_vif.initialize()
ports.port(**json.loads(sys.argv[2])).plug()
"""

WIRINGS = {
    "patch": ({}, {}),
    "veth": ({}, {"link_type": "veth"}),
    "open": ({"mtu": 1450}, {"isolate_vif": False}),
    "port": ({"create_port": True}, {}),
    "tap": ({"create_tap": True}, {}),
    "multiqueue tap": ({"create_tap": True, "multiqueue": True}, {}),
    "trunk": ({"bridge": "tbr-0a1b2c3d-4"}, {}),
    "hybrid": ({"kind": "hybrid"}, {}),
    "linuxbridge": ({"kind": "linuxbridge"}, {}),
}


@pytest.fixture
def take_over(ovs, plugin, release_python, tmp_path):
    """Plug with the release; then yield the port, for its guest to start."""

    @contextlib.contextmanager
    def take_over(fields, options):
        options = {"ovsdb_connection": ovs.connection, **options}
        config = loading.write_config(tmp_path / "nova.conf", **options)
        commands.run(
            release_python, "-I", "-c", PLUG, config, json.dumps(fields)
        )
        plugin(**options)
        port = ports.port(**fields)
        yield port, command.Command(config)
        port.unplug()
        assert port.id[:11] not in str(state(ovs))
        assert command.Command(config).json("list") == []

    return take_over


def state(ovs):
    links = json.loads(commands.run("ip", "-json", "link"))
    rows = ovs.configuration()
    for row in rows.values():
        # The settings that a re-plug adds.
        row["other_config"].pop("forward-bpdu", None)
        row.pop("flood_vlans", None)
    return rows, [
        [link.get(field) for field in ("ifname", "ifindex", "mtu", "ifalias")]
        for link in links
    ]


def assert_understood(ovs, port, xenbridge, device, peer):
    (row,) = xenbridge.json("list")
    assert (row["port"], row["instance"]) == (port.id, port.instance.uuid)
    # Release 1 left it to the operator to close the host with iptables.
    has_rules = "xenbridge" in commands.run("iptables-save")
    is_open = port.vif.obj_name() == "VIFBridge" and not has_rules
    assert list(xenbridge.codes()) == ["no-host-rules"] * is_open

    traffic.await_ping(device, peer)
    before = state(ovs)
    with traffic.PingStream(device, peer) as stream:
        port.plug()
        assert xenbridge.results("repair", port.id) == {port.id: "healthy"}
    assert stream.lost == 0
    # Release 1.0 kept no name for a VIFBridge, so a re-plug adds that word.
    name = f" name={port.instance.name}"
    assert repr(state(ovs)).replace(name, "") == repr(before).replace(name, "")
    (row,) = xenbridge.json("list")
    assert (row["name"], row["state"]) == (port.instance.name, "active")


@pytest.mark.parametrize("name", WIRINGS)
def test_wiring_is_listed_checked_replugged_and_unplugged(
    ovs, take_over, name
):
    with take_over(*WIRINGS[name]) as (port, xenbridge):
        mtu = port.vif.network.mtu
        nic = guests.start(ovs, port, 1, "10.0.3.10", mtu=mtu)
        if name == "linuxbridge":
            peer = guests.Device("peer", "02:00:00:00:00:01", "10.0.3.1")
            peer.enslave(port.vif.bridge_name)
        else:
            bridge = port.vif.network.bridge
            peer = guests.neighbour(ovs, 3, "10.0.3.1", bridge=bridge)
            ovs.bind(port.id, 3)
        assert_understood(ovs, port, xenbridge, nic.tap, peer)
        nic.destroy(ovs)


def test_xapis_records_likewise(ovs, take_over, tmp_path):
    ovs.fail_secure()
    xapi, machine = fake.FakeXapi(), dom0.Dom0(ovs)
    here = xapi.add_host("dom0", machine)
    instance = ports.port().instance
    vm = xapi.add_vm(instance.name, instance.uuid)
    peer = guests.neighbour(ovs, 3, "10.0.3.1")
    with (
        servers.https(xapi, here, certificates.Authority(tmp_path)) as options,
        take_over({}, options) as (port, xenbridge),
    ):
        xapi.start(vm, here)
        ovs.bind(port.id, 3)
        records = repr((xapi.vifs, xapi.networks))
        device = machine.devices(port.mac)[0]
        device.use("10.0.3.10")
        assert_understood(ovs, port, xenbridge, device, peer)
        assert repr((xapi.vifs, xapi.networks)) == records
    assert (len(xapi.vifs), len(xapi.networks)) == (0, 0)

# SPDX-License-Identifier: Apache-2.0
"""Each source names its port at once. No full pass runs here to hide that."""

import contextlib
import uuid

import pytest

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import ALL_PORTS, Queue
from os_vif_xenbridge.reconcile.sources.iptables import IptablesSource
from os_vif_xenbridge.reconcile.sources.netlink import NetlinkSource
from os_vif_xenbridge.reconcile.sources.xenstore import XenstoreSource
from os_vif_xenbridge.testing import commands, loading, ports
from tests.hotplug import toolstack

PORT = ports.port(1, "linuxbridge")


@pytest.fixture
def queue(network):
    return Queue(routine_limit=8)


def next_key(source, queue):
    source.step()
    return queue.take(0.2)


def test_ovsdb(ovs, plugin):
    port = ports.port(1)
    port.plug()
    settings = loading.settings(ovsdb_connection=ovs.connection)
    with contextlib.closing(Host(settings)) as host:
        host.snapshot()
        ovs.vsctl("del-port", f"xbi{port.id[:11]}")
        commands.wait_until(
            lambda: host.ovs_changes().port_ids == {port.id}, "its port"
        )


def test_netlink(queue, load_plugin):
    load_plugin()
    PORT.plug()
    memory = Memory()
    memory.add_device(PORT.id, PORT.bridge)
    source = NetlinkSource(Host(loading.settings()), queue, memory, True)
    with contextlib.closing(source):
        commands.run("ip", "link", "delete", PORT.bridge)
        assert next_key(source, queue) == PORT.id


def test_iptables(queue, load_plugin):
    load_plugin()
    PORT.plug()
    with contextlib.closing(IptablesSource(queue)) as source:
        source.step()
        commands.run("iptables", "--append", "INPUT", "--jump", "ACCEPT")
        assert next_key(source, queue) is None
        commands.run("iptables", "--table", "mangle", "--flush", "INPUT")
        assert next_key(source, queue) == ALL_PORTS


def test_xenstore(queue, xl):
    guest = str(uuid.uuid4())
    notes.expect(guest, [PORT.id])
    with contextlib.closing(XenstoreSource(queue)) as source:
        assert next_key(source, queue) is None
        toolstack.write(f"/vm/{guest}", name="web")
        assert next_key(source, queue) == PORT.id

# SPDX-License-Identifier: Apache-2.0
"""The fake XAPI over HTTPS, with a real Open vSwitch for each member."""

import contextlib
from urllib import parse

import pytest

from os_vif_xenbridge.testing import (
    certificates,
    commands,
    guests,
    namespaces,
    openvswitch,
    ports,
)
from tests.support.xapi import dom0, fake, servers

VLAN = 3


class Member:
    """A host of the pool, with the parts of nova and neutron played."""

    def __init__(self, pool, name, ovs):
        self._pool = pool
        self.ovs = ovs
        self.dom0 = dom0.Dom0(ovs)
        self.ref = pool.xapi.add_host(name, self.dom0)
        self.options = {
            "ovsdb_connection": ovs.connection,
            **pool.serve(self.ref),
        }

    def plug(self, port):
        self._pool.load(self.options)
        port.plug()
        self.ovs.bind(port.id, VLAN)

    def unplug(self, port):
        self._pool.load(self.options)
        port.unplug()

    def boot(self, vm, port):
        self.plug(port)
        self._pool.xapi.start(vm, self.ref)

    def working(self, port, router):
        """Return the NIC's devices that trade frames with the router."""
        devices = self.dom0.devices(port.mac)
        return [d.name for d in devices if _trade_frames(d, router)]

    def is_bare(self):
        return self.ovs.bridges() == ["br-int"] and not any(
            name.startswith("xb") for name in self.ovs.ports("br-int")
        )


def _trade_frames(device, router):
    # When an address has moved, the datapath's cached flows lag a moment.
    with device.wire() as near, router.wire() as far:
        return any(
            far.hear(near.send(far.mac), 1) == 0
            and near.hear(far.send(near.mac), 1) == 0
            for _ in range(15)
        )


class Pool:
    def __init__(self, stack, authority, load_plugin):
        self.xapi = fake.FakeXapi()
        self._stack = stack
        self._authority = authority
        self._load_plugin = load_plugin
        self._loaded = None
        self._tcp_port = 0

    def serve(self, host):
        options = self._stack.enter_context(
            servers.https(self.xapi, host, self._authority, self._tcp_port)
        )
        self._tcp_port = parse.urlsplit(options["xenapi_url"]).port
        return options

    def load(self, options):
        if options != self._loaded:
            self._load_plugin(**options)
            self._loaded = dict(options)


@pytest.fixture
def authority(tmp_path):
    return certificates.Authority(tmp_path)


@pytest.fixture
def pool(network, authority, load_plugin):
    with contextlib.ExitStack() as stack:
        yield Pool(stack, authority, load_plugin)


@pytest.fixture
def xapi(pool):
    return pool.xapi


@pytest.fixture
def here(pool, ovs):
    """The coordinator."""
    return Member(pool, "here", ovs)


@pytest.fixture
def there(pool, here):
    """A second member, with a cable between the two integration bridges."""
    namespace = namespaces.Namespace()
    with openvswitch.OpenVSwitch(namespace=namespace) as ovs:
        ovs.add_integration_bridge()
        commands.run(
            *("ip", "link", "add", "cable", "type", "veth"),
            *("peer", "name", "cable", "netns", namespace.name),
        )
        for end in (here.ovs, ovs):
            with namespaces.entered(end.namespace):
                commands.run("ip", "link", "set", "cable", "up")
            end.vsctl("add-port", "br-int", "cable")
        yield Member(pool, "there", ovs)


@pytest.fixture
def router(ovs):
    """Another machine on the tenant's network, beside the coordinator."""
    return guests.neighbour(ovs, VLAN, "10.0.3.1")


@pytest.fixture
def port():
    return ports.port()


@pytest.fixture
def vm(xapi, here, port):
    return xapi.add_vm(port.instance.name, port.instance.uuid)


@pytest.fixture
def running(here, vm, port):
    here.boot(vm, port)
    return vm

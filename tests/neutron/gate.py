# SPDX-License-Identifier: Apache-2.0
"""A guest of ours and a stock one, both sending what neutron forbids."""

import contextlib
import itertools
import os
import pathlib
import sys

from os_vif_xenbridge.testing import commands
from tests.hotplug import toolstack
from tests.support import traffic

_CLOUDS = """
clouds:
  here:
    auth_type: admin_token
    auth: {{token: admin, endpoint: '{}'}}
"""
_domids = itertools.count(900)


@contextlib.contextmanager
def dom0(ovs, python=sys.executable):
    """Yield a toolstack on a host that has only the default options."""
    os.symlink(ovs.directory, "/run/openvswitch")
    try:
        with toolstack.dom0(python) as xl:
            _write("/etc/xenbridge/xenbridge.conf", "[DEFAULT]\nhost = dom0\n")
            use_neutron_at("http://127.0.0.1:9696")
            yield xl
    finally:
        os.unlink("/run/openvswitch")


def use_neutron_at(url):
    _write("/etc/openstack/clouds.yaml", _CLOUDS.format(url))


def _write(path, text):
    pathlib.Path(path).parent.mkdir(exist_ok=True)
    pathlib.Path(path).write_text(text)


class Pair:
    """Each attribute that ends in `_frames` is a `traffic.Forbidden`."""

    def __init__(self, ovs, net, xl):
        self._ovs, self.net, self._xl = ovs, net, xl
        self.port, self.stock_port = net.port(), net.port()
        self.stock = net.nic(self.stock_port).tap
        self.domain = None

    def close(self):
        if self.domain:
            self.domain.destroy()
        self.domain = None

    def create(self):
        self.domain = self._xl.create(
            self.port.id, self.port.mac, domid=next(_domids)
        )
        self.domain.nic.tap.use(self.port.address)

    def start(self):
        self.start_stock()
        self.domain.start()

    def start_stock(self):
        """As libvirt does for KVM. A row that has survived keeps its tag."""
        name, port = self.stock.name, self.stock_port
        commands.run("ip", "link", "set", name, "up")
        if name not in self._ovs.ports("br-int"):
            self._ovs.vsctl(
                *("add-port", "br-int", name, "tag=4095", "vlan_mode=trunk"),
                *("trunks=4095", "--", "set", "Interface", name),
                f"external_ids:iface-id={port.id}",
                f'external_ids:attached-mac="{port.mac}"',
            )

    def stop_stock(self):
        self._ovs.vsctl("del-port", self.stock.name)

    def boot(self):
        self.create()
        self.start()
        self.net.await_active(self.port, self.stock_port)
        traffic.await_ping(self.domain.nic.tap, self.net.peer)
        # Or after a restart, the agent would filter the peer a round later.
        self.net.await_agent()

    def power_off(self):
        """End both guests, with no script run."""
        self.domain.crash()
        self.domain = None
        commands.run("ip", "link", "set", self.stock.name, "down")

    @contextlib.contextmanager
    def sending(self):
        """At its end, both guests have a network and a firewall."""
        peer, device = self.net.peer, self.domain.nic.tap
        with (
            traffic.Forbidden(device, self.port, peer) as self.our_frames,
            traffic.Forbidden(
                self.stock, self.stock_port, peer
            ) as self.stock_frames,
        ):
            yield
            self.net.await_agent()
            self.our_frames.await_network()
            self.stock_frames.await_network()

    @property
    def counts(self):
        """Return how many forbidden frames passed: ours, and stock."""
        return self.our_frames.passed, self.stock_frames.passed

    def await_stock_leak(self, frames=100):
        commands.wait_until(lambda: self.counts[1] > frames, "a leak", 120)

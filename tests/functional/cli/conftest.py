# SPDX-License-Identifier: Apache-2.0

import gc

import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.support import command


@pytest.fixture
def bare_xenbridge(network, tmp_path):
    """The command on a host that has no Open vSwitch."""
    xenbridge = command.Command(tmp_path / "nova.conf")
    xenbridge.configure()
    return xenbridge


@pytest.fixture
def xenbridge(ovs, plugin, bare_xenbridge):
    bare_xenbridge.configure(ovsdb_connection=ovs.connection)
    return bare_xenbridge


@pytest.fixture
def boot(ovs, plugin):
    """Plug a port as nova would, start its guest, and bind it to VLAN 3."""

    def boot(number, kind="ovs", **fields):
        port = ports.port(number, kind, **fields)
        port.plug()
        nic = guests.start(ovs, port, number, f"10.0.3.{number + 10}")
        if kind != "linuxbridge":
            ovs.bind(port.id, 3)
        return port, nic

    return boot


@pytest.fixture
def stop_watcher(plugin):
    """Call it to leave a limit or a mirror on its patch port."""

    def stop():
        plugin()  # The new one watches no port.
        gc.collect()

    return stop

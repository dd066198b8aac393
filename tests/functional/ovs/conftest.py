# SPDX-License-Identifier: Apache-2.0
import contextlib
import time

import os_vif.exception
import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.support import proxy as proxies


@pytest.fixture
def port(plugin):
    return ports.port()


@pytest.fixture
def nic(port):
    """A guest's NIC whose devices are on no bridge yet."""
    return guests.XenNic(1, port.mac, "10.0.3.10")


@pytest.fixture
def running(ovs, port, nic, router):
    """The same NIC plugged, started, and bound to the router's VLAN."""
    port.plug()
    nic.attach(ovs, port.bridge)
    ovs.bind(port.id, 3)
    return nic


@pytest.fixture
def proxy(ovs, plugin):
    with proxies.Proxy(ovs.connection) as relay:
        plugin(ovsdb_connection=relay.connection)
        yield relay


@pytest.fixture
def fails():
    """Expect os-vif to report one of our errors, within a time limit."""

    @contextlib.contextmanager
    def expect(kind, text, within=30):
        started = time.monotonic()
        with pytest.raises(os_vif.exception.ExceptionBase, match=text) as info:
            yield
        assert time.monotonic() - started < within
        assert type(info.value.__context__) is kind

    return expect

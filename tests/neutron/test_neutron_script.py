# SPDX-License-Identifier: Apache-2.0
"""The hotplug script checks a new port with neutron, if it has credentials."""

import pytest

from tests.hotplug import toolstack
from tests.neutron import gate


def test_a_first_start(net, ovs, xenbridge):
    port, other = net.port(), net.port()
    with gate.dom0(ovs) as xl:
        wrong = xl.create(port.id, other.mac, domid=901)
        with pytest.raises(toolstack.StartError, match=f"mac={port.mac}"):
            wrong.start()
        wrong.destroy()
        assert xenbridge.json("list") == []

        # Neutron also wins over an address that was stored without it.
        xenbridge("plug", "--port", port.id, "--mac", other.mac, "--hotplug")
        xl.start(port.id, port.mac, domid=902).destroy()
        assert xenbridge.json("show", port.id)["mac"] == port.mac

        # And over the MTU in the guest's file.
        xl.start(f"{port.id}:1300", port.mac, domid=904).destroy()
        assert xenbridge.json("show", port.id)["mtu"] == 1500

        gate.use_neutron_at("http://127.0.0.1:9")
        xl.start(f"{port.id}:1300", port.mac, domid=905).destroy()
        assert xenbridge.json("show", port.id)["mtu"] == 1500
        xl.start(other.id, other.mac, domid=903).destroy()
        assert "not checked with neutron" in toolstack.LOG.read_text()

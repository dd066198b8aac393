# SPDX-License-Identifier: Apache-2.0
import contextlib
import json

import pytest

from os_vif_xenbridge.testing import commands, guests


@pytest.fixture
def router(ovs):
    """Another machine on VLAN 3."""
    return guests.neighbour(ovs, 3, "10.0.3.1")


@pytest.fixture
def unchanged(ovs):
    """Expect every row and device to be afterwards as it was before."""

    def state():
        links = json.loads(commands.run("ip", "-json", "link"))
        return ovs.configuration(), {
            (link["ifname"], link["ifindex"], "UP" in link["flags"])
            for link in links
        }

    @contextlib.contextmanager
    def expect():
        before = state()
        yield
        assert state() == before

    return expect

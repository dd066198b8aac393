# SPDX-License-Identifier: Apache-2.0
import os
import pathlib

import pytest

from os_vif_xenbridge.testing import guests
from tests.hotplug import networks, toolstack
from tests.support import command


@pytest.fixture
def xl(network):
    with toolstack.dom0() as made:
        yield made
        # pytest shows this if the test has failed.
        print(toolstack.LOG.read_text() if toolstack.LOG.exists() else "")


@pytest.fixture
def ovs(ovs, xl):
    """With its socket and its database in their stock places."""
    os.symlink(ovs.directory, "/run/openvswitch")
    database = pathlib.Path("/etc/openvswitch/conf.db")
    database.unlink(missing_ok=True)
    database.symlink_to(ovs.directory / "conf.db")
    return ovs


@pytest.fixture
def router(ovs):
    return guests.neighbour(ovs, 3, "10.0.3.1", mtu=9000)


@pytest.fixture
def xenbridge(xl):
    """The command with no configuration at all."""
    return command.Command(None)


@pytest.fixture(params=networks.TO_BRIDGES)
def net(request, xl):
    return networks.Network(request.param, request)


@pytest.fixture
def ovs_net(request, xl):
    return networks.Network("patch", request)

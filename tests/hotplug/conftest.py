# SPDX-License-Identifier: Apache-2.0
import os
import pathlib
import sys

import pytest

from os_vif_xenbridge.testing import guests
from tests.hotplug import networks, toolstack
from tests.support import command, services


@pytest.fixture
def xl(network):
    with toolstack.dom0() as made:
        yield made
        # pytest shows this if the test has failed.
        print(toolstack.LOG.read_text() if toolstack.LOG.exists() else "")


@pytest.fixture
def served(xl, tmp_path):
    """Answer the script from one process, which is much faster."""
    program = pathlib.Path(__file__).with_name("socket_only.py")
    python = [sys.executable, "-I", program]
    with services.Service("server", tmp_path, python) as server:
        server.await_log("Listening")
        yield server
        print(services.tail(server.log))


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


@pytest.fixture(
    params=[
        pytest.param(kind, marks=[pytest.mark.soak] * (kind == "veth"))
        for kind in networks.TO_BRIDGES
    ]
)
def net(request, xl):
    return networks.Network(request.param, request)


@pytest.fixture
def ovs_net(request, xl):
    return networks.Network("patch", request)

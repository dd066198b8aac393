# SPDX-License-Identifier: Apache-2.0
"""A new OVN for each test."""

import pytest

from os_vif_xenbridge.testing import openvswitch
from tests.ovn import chassis
from tests.support import command


@pytest.fixture
def ovs(network):
    """A switch with no bridge: ovn-controller makes br-int."""
    with openvswitch.OpenVSwitch() as switch:
        yield switch


@pytest.fixture
def ovn(ovs, plugin, tmp_path_factory):
    # A short name, to keep the sockets' paths within their limit.
    directory = tmp_path_factory.mktemp("ovn")
    with chassis.Ovn(ovs, directory).running() as running:
        yield running


@pytest.fixture
def xenbridge(ovs, tmp_path):
    made = command.Command(tmp_path / "xenbridge.conf")
    made.configure(ovsdb_connection=ovs.connection)
    return made


@pytest.fixture
def peer(ovn):
    return ovn.add_peer("net", 200)


@pytest.fixture(params=["patch", "veth"])
def link_type(request, plugin):
    plugin(link_type=request.param)
    return request.param

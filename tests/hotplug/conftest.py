# SPDX-License-Identifier: Apache-2.0
import os

import pytest

from os_vif_xenbridge.testing import guests
from tests.hotplug import toolstack
from tests.support import command


@pytest.fixture
def xl(network):
    with toolstack.dom0() as made:
        yield made
        # pytest shows this if the test has failed.
        print(toolstack.LOG.read_text() if toolstack.LOG.exists() else "")


@pytest.fixture
def ovs(ovs):
    """At its stock socket."""
    os.symlink(ovs.directory, "/run/openvswitch")
    return ovs


@pytest.fixture
def router(ovs):
    return guests.neighbour(ovs, 3, "10.0.3.1", mtu=9000)


@pytest.fixture
def xenbridge(xl):
    """The command with no configuration at all."""
    return command.Command(None)

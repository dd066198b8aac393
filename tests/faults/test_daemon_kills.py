# SPDX-License-Identifier: Apache-2.0
"""Kill the daemon while it changes a running guest's port."""

import random
import time

import pytest

from os_vif_xenbridge.testing import commands
from tests.faults import stages
from tests.support import command, uplinks
from tests.support import daemon as daemons

# Starting the privsep helper and making the veth take about this long.
_LATEST_KILL = 1.5


def last_moment(daemon, dice):
    """Wait for a random time, or for one of the steps of the change."""
    step = dice.choice(
        [None, "LINUX back end: took", "OVS back end: applying"]
    )
    if step is None:
        time.sleep(dice.uniform(0, _LATEST_KILL))
    else:
        commands.wait_until(lambda: step in daemon.log.read_text(), step)


@pytest.mark.timeout(0)
def test_the_next_daemon_finishes_the_change(network, seed, pytestconfig):
    dice = random.Random(seed)
    with stages.Stage() as stage:
        xenbridge = command.Command(stage.ovs.directory / "daemon.conf")
        xenbridge.configure("[DEFAULT]\ndebug = true\n", **stage.options)
        seat = stage.seats[0]
        for _ in range(pytestconfig.getoption("faults") // 4):
            stage.call("plug", seat)
            stage.require_working(seat)
            seen = uplinks.identity(stage.ovs, seat.port)
            uplinks.limit_egress(stage.ovs, seat.port)
            with daemons.Daemon(xenbridge) as daemon:
                last_moment(daemon, dice)
                daemon.kill()
                stage.require_working(seat)
                daemon.start()
                uplinks.await_veth(stage.ovs, seat.port)
                daemon.await_codes({})
            stage.require_working(seat)
            stage.require_invariants()
            assert uplinks.identity(stage.ovs, seat.port) == seen
            stage.stop_guest(seat)
            stage.call("unplug", seat)
            stage.require_bare()

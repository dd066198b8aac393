# SPDX-License-Identifier: Apache-2.0
"""Launchpad bug 1781129, and `replug_holdoff`.

The agent here is a model. The suite `linuxbridge` puts neutron's own scan
through the same replay, for 200 rebuilds.
"""

import os
import pathlib
import time

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import commands, ports
from tests.functional.linux import replay, rig

pytestmark = pytest.mark.usefixtures("network")


class Agent:
    def __init__(self, has_changed):
        self.ifindexes = {}
        self._has_changed = has_changed
        self._listed = []

    def list_devices(self):
        names = os.listdir("/sys/class/net")
        self._listed = [name for name in names if name.startswith("tap")]

    def read_ifindexes(self):
        before = self.ifindexes
        self.ifindexes = {name: ifindex_or_none(name) for name in self._listed}
        return {
            name
            for name, now in self.ifindexes.items()
            if name not in before or self._has_changed(before[name], now)
        }


def ifindex_or_none(device):
    path = pathlib.Path("/sys/class/net", device, "ifindex")
    return int(path.read_text()) if path.exists() else None


@pytest.fixture
def agents():
    return {
        "old": Agent(lambda before, now: before not in (None, now)),
        "fixed": Agent(lambda before, now: before != now),
    }


def test_without_the_plugin_the_old_rule_misses_the_device(agents):
    assert replay.without_the_plugin(agents) == {"old"}


@pytest.mark.parametrize(("holdoff", "missing"), [(0, {"old"}), (3, set())])
def test_rebuilds(load_plugin, monkeypatch, agents, holdoff, missing):
    """The wait is enough for the fixed rule; the old one needs the holdoff."""
    load_plugin(replug_holdoff=holdoff)
    assert replay.with_the_plugin(agents, 5, monkeypatch) == [missing] * 5


def test_only_a_linux_bridge_port_that_was_here_is_held_off(
    plugin, monkeypatch
):
    plugin(replug_holdoff=3, link_type="veth")
    naps = []
    rig.replace_holdoff_sleep(monkeypatch, naps.append)
    for number, kind in enumerate(("hybrid", "ovs", "linuxbridge")):
        port = ports.port(number, kind)
        port.unplug()
        port.plug()
        port.plug()
        assert naps == []
        port.unplug()
    assert naps == [3]


def test_holdoff_outlives_the_process_that_began_it(start_worker, load_plugin):
    port = ports.port(1, "linuxbridge")
    tap = port.vif.vif_name
    load_plugin(replug_holdoff=1)
    port.plug()
    # Another process dies while it holds the device off.
    other = start_worker(timeout=120, replug_holdoff=60)
    other.start("unplug", [1], kind="linuxbridge")
    commands.wait_until(lambda: tap not in rig.links(), "the tap to go")
    other.process.kill()

    began = time.monotonic()
    port.plug()
    assert time.monotonic() - began >= 1
    assert rig.differences(port) == []


def test_a_holdoff_that_cannot_fit_fails_at_once(load_plugin):
    load_plugin(timeout=60, replug_holdoff=30)
    port = ports.port(1, "linuxbridge")
    port.plug()
    with pytest.raises(exceptions.TimedOutError, match="replug_holdoff"):
        rig.loaded_backend().unplug(rig.target(port.id), rig.call(20))
    assert list(rig.own_links(port)) == [port.bridge]

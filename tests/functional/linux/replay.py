# SPDX-License-Identifier: Apache-2.0
"""Launchpad bug 1781129: every rebuild meets an agent at the worst moment.

The devices are real. Only the holdoff's clock is not: scans that fall due
during it are made at once, so that no load on the machine changes the order.
"""

from os_vif_xenbridge.testing import ports
from tests.functional.linux import rig

POLLING_INTERVAL = 2
"""Neutron's default."""


class Replay:
    """Runs agents in step. Each has the two halves of a scan as methods.

    `list_devices()` is the first. `read_ifindexes()` returns the devices to
    report to neutron, and leaves what it read in `ifindexes`.
    """

    def __init__(self, device, agents):
        self._device = device
        self._agents = agents
        self._is_halfway = False
        self._reporters = set()

    def agents_that_miss(self, remove, restore):
        """List; the device vanishes; read None; it is back for next scan."""
        self._scan()
        self._list()
        remove()
        self.let_pass(0)
        restore()
        self._reporters.clear()
        self._scan()
        self._scan()
        return self._agents.keys() - self._reporters

    def let_pass(self, seconds):
        """Finish the scan under way, and make those that fall due."""
        if self._is_halfway:
            self._read()
            for agent in self._agents.values():
                assert agent.ifindexes == {self._device: None}
        for _ in range(int(seconds // POLLING_INTERVAL)):
            self._scan()

    def _scan(self):
        self._list()
        self._read()

    def _list(self):
        for agent in self._agents.values():
            agent.list_devices()
        self._is_halfway = True

    def _read(self):
        for name, agent in self._agents.items():
            if self._device in agent.read_ifindexes():
                self._reporters.add(name)
        self._is_halfway = False


def without_the_plugin(agents):
    """Return the agents that miss a tap which a toolstack replaces."""
    rig.ip("tuntap add tap7 mode tap")
    return Replay("tap7", agents).agents_that_miss(
        lambda: rig.ip("link del tap7"),
        lambda: rig.ip("tuntap add tap7 mode tap"),
    )


def with_the_plugin(agents, rebuilds, monkeypatch):
    """Return the agents that miss each of so many rebuilds."""
    port = ports.port(1, "linuxbridge")
    replay = Replay(port.vif.vif_name, agents)
    rig.replace_holdoff_sleep(monkeypatch, replay.let_pass)
    port.plug()
    return [
        replay.agents_that_miss(port.unplug, port.plug)
        for _ in range(rebuilds)
    ]

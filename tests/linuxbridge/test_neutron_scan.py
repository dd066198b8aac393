# SPDX-License-Identifier: Apache-2.0
"""Neutron 25's own `scan_devices`, on real devices."""

import types

from neutron.plugins.ml2.drivers.agent import _common_agent
from neutron.plugins.ml2.drivers.linuxbridge.agent import (
    linuxbridge_neutron_agent as linuxbridge,
)
import pytest

from os_vif_xenbridge.testing import ports
from tests.functional.linux import replay, rig

pytestmark = pytest.mark.usefixtures("network")


class Manager(linuxbridge.LinuxBridgeManager):
    """The agent's own listing and reading, with a gap between the two."""

    def __init__(self):
        self._listed = set()

    def list_devices(self):
        self._listed = super().get_all_devices()

    def get_all_devices(self):
        return self._listed


class FixedAgent(_common_agent.CommonAgentLoop):
    """The agent's loop, with no RPC."""

    def __init__(self):
        self.mgr = Manager()
        self.rpc_callbacks = types.SimpleNamespace(
            get_and_clear_updated_devices=set
        )
        self._found = {"current": set(), "timestamps": {}}

    @property
    def ifindexes(self):
        return self._found["timestamps"]

    def list_devices(self):
        self.mgr.list_devices()

    def read_ifindexes(self):
        self._found = self.scan_devices(self._found, sync=False)
        return self._found["added"] | self._found["updated"]


class OldAgent(FixedAgent):
    """As before neutron 13, which saw no change in a device it read None."""

    def _get_devices_locally_modified(self, now, before):
        changed = super()._get_devices_locally_modified(now, before)
        return {name for name in changed if before[name] is not None}


@pytest.fixture
def agents():
    return {"old": OldAgent(), "fixed": FixedAgent()}


def test_without_the_plugin_the_old_agent_misses_the_device(agents):
    assert replay.without_the_plugin(agents) == {"old"}


def test_the_wait_alone_serves_only_the_fixed_agent(
    load_plugin, monkeypatch, agents
):
    load_plugin()
    assert replay.with_the_plugin(agents, 200, monkeypatch) == [{"old"}] * 200


def test_with_a_holdoff_no_agent_misses_a_rebuild(
    load_plugin, monkeypatch, agents
):
    load_plugin(replug_holdoff=replay.POLLING_INTERVAL + 1)
    assert replay.with_the_plugin(agents, 200, monkeypatch) == [set()] * 200


def test_a_replug_after_a_restart_is_no_news(load_plugin):
    agent, port = FixedAgent(), ports.port(1, "linuxbridge")
    tap = port.vif.vif_name
    for news in ({tap}, set()):
        load_plugin()
        port.plug()
        agent.list_devices()
        assert agent.read_ifindexes() == news
        assert agent.ifindexes == {tap: rig.ifindex(tap)}


def test_a_rebuild_between_two_scans_is_reported(load_plugin, agents):
    """No scan sees the device gone, so only its new ifindex tells."""
    load_plugin()
    port = ports.port(1, "linuxbridge")
    for _ in range(2):
        port.unplug()
        port.plug()
        for agent in agents.values():
            agent.list_devices()
            assert agent.read_ifindexes() == {port.vif.vif_name}

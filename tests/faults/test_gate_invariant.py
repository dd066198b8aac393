# SPDX-License-Identifier: Apache-2.0
"""No frame of a guest passes while its port has no firewall.

The agent is played by hand, so that any order of events can be tried.
"""

import random
import time

import pytest

from os_vif_xenbridge.testing import commands, guests, ports
from tests.support import agent, command, traffic, uplinks
from tests.support import daemon as daemons


class Cloud:
    def __init__(self, ovs, xenbridge, daemon, dice):
        self.ovs, self.daemon, self.dice = ovs, daemon, dice
        self.xenbridge = xenbridge
        self.port = ports.port()
        self.port.address = "10.0.3.10"
        self.nic = guests.XenNic(1, self.port.mac, self.port.address)

    def start(self):
        port = self.port
        self.xenbridge(
            "plug", "--hotplug", "--port", port.id, "--mac", port.mac
        )
        uplinks.await_gate(self.ovs, port, is_open=False)
        self.nic.attach(self.ovs, port.bridge)

    def lose_the_uplink(self):
        self.ovs.vsctl("del-port", uplinks.name(self.port))

    def restart_vswitchd(self):
        with self.ovs.vswitchd.dead():
            pass
        self.ovs.await_vswitchd()

    def reboot(self):
        self.daemon.kill()
        self.restart_vswitchd()
        self.daemon.start()

    def kill_the_daemon_in_a_repair(self):
        self.lose_the_uplink()
        time.sleep(self.dice.uniform(0.2, 0.6))
        self.daemon.kill()
        self.daemon.start()

    def filter_late(self):
        """Do the agent's round, with a long pause before the firewall."""
        ovs, port, name = self.ovs, self.port, uplinks.name(self.port)
        ovs.ofctl("del-flows", "br-int")
        agent.let_all_pass(ovs)
        agent.set_up_firewall(ovs)
        commands.wait_until(lambda: ovs.carriers(port.id), "an uplink")
        ovs.await_vswitchd()
        ovs.bind(port.id, 3)
        time.sleep(self.dice.uniform(0.1, 0.6))
        agent.add_firewall(ovs, name, port, traffic.CLOSED_PORT)


FAULTS = (
    Cloud.lose_the_uplink,
    Cloud.restart_vswitchd,
    Cloud.reboot,
    Cloud.kill_the_daemon_in_a_repair,
)


@pytest.mark.timeout(0)
def test_no_fault_lets_a_forbidden_frame_pass(ovs, seed, pytestconfig):
    dice = random.Random(seed)
    agent.take_over(ovs)
    router = guests.neighbour(ovs, 3, "10.0.3.1")
    xenbridge = command.Command(ovs.directory / "daemon.conf")
    xenbridge.configure(ovsdb_connection=ovs.connection)
    rounds = max(pytestconfig.getoption("faults") // 8, 1)
    with daemons.Daemon(xenbridge) as daemon:
        cloud = Cloud(ovs, xenbridge, daemon, dice)
        faults = dice.sample(FAULTS * rounds, len(FAULTS) * rounds)
        with traffic.Forbidden(cloud.nic.tap, cloud.port, router) as frames:
            for fault in (Cloud.start, *faults):
                fault(cloud)
                cloud.filter_late()
                frames.await_network()
                assert frames.passed == 0, fault.__name__

            # The count can rise: without the daemon, nothing shuts the gate.
            daemon.kill()
            cloud.restart_vswitchd()
            agent.let_all_pass(ovs)
            commands.wait_until(lambda: frames.passed, "a leak")

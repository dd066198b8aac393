# SPDX-License-Identifier: Apache-2.0
"""Measure what docs/performance.md quotes. No part of the suite; run it with

tools/test neutron -- -o python_files=figures.py
"""

import os
import statistics

import pytest

from tests.support import traffic

CURES = 10


@pytest.fixture
def agent_options():
    return "[agent]\npolling_interval = 2"  # Neutron's default.


def gap_of_one_cure(net):
    port = net.port()
    nic = net.start_without_plugin(port)
    wired, _ = net.wired_and_missed(nic)
    nic.use(wired)
    with traffic.PingStream(wired, net.peer) as stream:
        port.plug()
    assert net.local_vlan(wired.name) == []
    return stream.longest_silence


def test_the_gap_in_a_cured_guests_traffic(net, capsys):
    gaps = sorted(gap_of_one_cure(net) for _ in range(CURES))
    with capsys.disabled():
        print(
            f"\nGap in {CURES} cures: median {statistics.median(gaps):.1f} s, "
            f"from {gaps[0]:.1f} to {gaps[-1]:.1f} s; "
            f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
        )

# SPDX-License-Identifier: Apache-2.0
"""Measure what docs/performance.md quotes. No part of the suite; run it with

tools/test pool -- -s -o python_files=figures.py
"""

import os
import pathlib
import re
import statistics
import time

import pytest
import XenAPI

from benchmarks.rig import cpu_seconds
from os_vif_xenbridge.testing import commands
from tests.neutron import deployment, tenants
from tests.neutron.pool import members, rig, watching

MEMBERS, SIZES, ROUNDS = 8, (8, 500), 5
SECONDS_OF_A_COPY = 5
# Longer than a datapath keeps the flow of an earlier announcement.
SECONDS_BETWEEN_MOVES = 11


@pytest.fixture(scope="session")
def neutron(tmp_path_factory):
    directory = tmp_path_factory.mktemp("neutron")
    made = deployment.WithAgent(directory, "pagination_max_limit = -1")
    with made.running():
        yield made


class Meter:
    """Collects the seconds and the daemon's costs of each kind of event."""

    def __init__(self, pool, neutron):
        self.rows = {}
        self._pool, self._log = pool, neutron.directory / "neutron-api.log"

    def measure(self, name, event):
        before = self._counters()
        seconds = event()
        time.sleep(1)
        costs = [b - a for a, b in zip(before, self._counters(), strict=True)]
        self.rows.setdefault(name, []).append([seconds, *costs])

    def print(self, size):
        for name, rounds in self.rows.items():
            s, calls, kb, asked, cpu = map(
                statistics.median, zip(*rounds, strict=True)
            )
            print(
                f"{size} VMs, {name}: {s:.2f} s (worst {max(rounds)[0]:.2f}), "
                f"{calls} XAPI calls, {kb:.0f} kB, {asked} requests to "
                f"neutron, {cpu:.2f} s of CPU"
            )

    def _counters(self):
        requests = re.findall(
            r"[A-Z]+ /v2.0/(?!networks)", self._log.read_text()
        )
        xapi = self._pool.xapi
        return (
            len(xapi.calls),
            xapi.bytes_sent / 1000,
            len(requests),
            cpu_seconds(self._pool.daemon_pid),
        )


def grow(pool, net, group, size):
    """Add running VMs. They have ports and firewalls, but no devices."""
    network = pool.waiting_network(net)
    while len(pool.xapi.vifs) < size:
        with pool.xapi.lock:
            host = pool.members[len(pool.xapi.vifs) % MEMBERS].ref
            vm = pool.xapi.add_vm(
                "crowd", tags=[group], power_state="Running", resident_on=host
            )
            pool.xapi.add_vif(vm, network)
    while len(tenants.call("GET", "ports?status=ACTIVE&fields=id")) < size:
        time.sleep(5)


def use_of_cpu(pids, seconds=20):
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    used = (
        cpu_seconds(pid) - old for pid, old in zip(pids, before, strict=True)
    )
    return [100 * each / seconds for each in used]


def print_idle_cost(pool, size):
    daemon = pool.daemon_pid
    agents = commands.run("pgrep", "-P", daemon, "-f", "neutron-openvswitch")
    pids = [daemon, *agents.split()]
    own, *others = use_of_cpu(pids)
    pages = [
        int(pathlib.Path(f"/proc/{p}/statm").read_text().split()[1])
        for p in pids
    ]
    print(
        f"{size} VMs, idle: daemon {own:.1f}% and {pages[0] / 256:.0f} MB; "
        f"each agent {statistics.mean(others):.1f}% and "
        f"{pages[1] / 256:.0f} MB; load {os.getloadavg()[0]:.1f}"
    )
    for verb in "status", "list", "check":
        started = time.monotonic()
        pool.xenbridge(verb)
        print(f"{size} VMs, {verb}: {time.monotonic() - started:.1f} s")


def measure_events(pool, net, group, meter):
    api, both = pool.api, pool.members[:2]
    vm, *neighbours = (pool.new_vm("probe", net, group) for _ in range(3))
    senders = [
        (each.start(member).devices[0], each.endpoint)
        for each, member in zip(neighbours, both, strict=True)
    ]
    with watching.Watch(pool, vm, net.peer, *senders) as watched:

        def start(member):
            vm.start(member)
            return watched.await_open()

        def retag():
            api.VM.add_tags(vm.ref, group)
            return watched.await_open()

        def move():
            watched.forget()
            watched.await_open()
            vm.migrate(both[vm.member is both[0]])
            time.sleep(3)
            return max(watched.gaps().values())

        for number in range(ROUNDS):
            meter.measure("start", lambda n=number: start(both[n % 2]))
            api.VM.hard_shutdown(vm.ref)
        start(both[0])
        api.VM.add_tags(vm.ref, "sg=default")
        for _ in range(ROUNDS):
            api.VM.remove_tags(vm.ref, group)
            watched.await_closed()
            meter.measure("tag", retag)
        for _ in range(ROUNDS):
            time.sleep(SECONDS_BETWEEN_MOVES - SECONDS_OF_A_COPY)
            meter.measure("move, longest gap", move)
    with watching.Watch(pool, vm, net.peer) as watched:
        watched.await_open()
        watched.forget()
        watched.await_open()
        vm.member.reset()
        watched.await_closed(), watched.await_open()
        print(f"gap at a reset: {max(watched.gaps().values()):.1f} s")
    return vm, neighbours


@pytest.mark.timeout(3600)
def test_the_cost_of_an_event(bare_pool, neutron, group):
    pool = bare_pool
    pool.xapi.seconds_of_a_copy = SECONDS_OF_A_COPY
    net = rig.Network(pool.switch, "tenants", 1500, end="203.0.115.254")
    for _ in range(MEMBERS):
        pool.add_member()
    pool.xenbridge(
        *rig.page_blocks()["setup"][0].split()[1:], stdin=members.PASSWORD
    )
    net.offer()
    for size in SIZES:
        started = time.monotonic()
        grow(pool, net, group, size)
        print(
            f"{size} VMs, all ACTIVE after {time.monotonic() - started:.0f} s"
        )
        pool.await_status()
        print_idle_cost(pool, size)
        meter = Meter(pool, neutron)
        vm, neighbours = measure_events(pool, net, group, meter)
        meter.print(size)
        pool.destroy(*neighbours, *[vm] * (size != SIZES[-1]))
    with pool.control_machine_down():
        started = time.monotonic()
        with pytest.raises(XenAPI.Failure, match="does not answer"):
            vm.migrate(pool.members[2])
        print(f"a refusal takes {time.monotonic() - started:.1f} s")

# SPDX-License-Identifier: Apache-2.0
"""Nothing piles up in a process that plugs and unplugs for months."""

import os
import pathlib
import re

import pytest

from os_vif_xenbridge.testing import privsep
from tests.faults import stages
from tests.support import processes

MAX_GROWTH_KB = 2048
# The privsep helper fills its pool lazily.
MAX_NEW_THREADS = 2


def usage(pids):
    """Return the descriptors, threads and resident kB of some processes."""
    statuses = "".join(
        pathlib.Path(f"/proc/{pid}/status").read_text() for pid in pids
    )
    descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
    return descriptors, *(
        sum(map(int, re.findall(rf"{field}:\s+(\d+)", statuses)))
        for field in ("Threads", "VmRSS")
    )


@pytest.mark.timeout(0)
def test_cycles_leave_nothing_behind(stage, pytestconfig, record_property):
    cycles = pytestconfig.getoption("cycles")
    stage_helpers = set(privsep.helpers())
    with processes.Worker(stage.config_file) as worker:

        def cycle(numbers):
            # A new port each time, or a reused key could hide a leak.
            for number in numbers:
                seat = stage.seat(number, stages.VLANS[0])
                for verb in ("plug", "unplug"):
                    worker.call(verb, [number], **seat.fields)
            helpers = set(privsep.helpers()) - stage_helpers
            return usage([worker.process.pid, *helpers])

        # The heaps and the interpreter's caches fill in the first half.
        numbers = range(100, 100 + cycles)
        before = cycle(numbers[: cycles // 2])
        after = cycle(numbers[cycles // 2 :])

    descriptors, threads, memory = (
        b - a for a, b in zip(before, after, strict=True)
    )
    assert descriptors <= 0
    assert threads <= MAX_NEW_THREADS
    assert memory < MAX_GROWTH_KB
    stage.require_bare()
    stage.require_invariants()
    record_property("cycles", cycles)
    record_property("descriptors, threads and kB", f"{before} to {after}")

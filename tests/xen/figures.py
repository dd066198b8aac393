# SPDX-License-Identifier: Apache-2.0
"""Measure the kernel datapath for docs/performance.md. Run it with

tools/test xen -- -o python_files=figures.py
"""

import json
import statistics

import pytest

NICS = 16
ROUNDS = 3


@pytest.fixture(scope="module")
def one_round(dom0, pytestconfig):
    dom0.run("mkdir", "/srv/benchmarks")
    for path in (pytestconfig.rootpath / "benchmarks").glob("*.py"):
        dom0.write(f"/srv/benchmarks/{path.name}", path.read_bytes())
    program = ("env", "--chdir=/srv", "python3", "-m", "benchmarks.dom0")
    return lambda contender: json.loads(dom0.run(*program, contender, NICS))


@pytest.mark.parametrize("contender", ["ours", "peer"])
def test_plugging_on_the_kernel_datapath(dom0, one_round, contender, capsys):
    before = dom0.inventory()
    rounds = [one_round(contender) for _ in range(ROUNDS)]
    medians = {k: statistics.median(r[k] for r in rounds) for k in rounds[0]}
    with capsys.disabled():
        print(f"\n{contender}, {NICS} NICs: {medians}")
    assert dom0.inventory() == before

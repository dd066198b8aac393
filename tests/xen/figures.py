# SPDX-License-Identifier: Apache-2.0
"""Measure the kernel datapath for docs/performance.md. Run it with

tools/test xen -- -o python_files=figures.py
"""

import json

NICS = 32
ROUNDS = 3


def test_plugging_on_the_kernel_datapath(dom0, pytestconfig, capsys):
    dom0.run("mkdir", "/srv/benchmarks")
    for path in (pytestconfig.rootpath / "benchmarks").glob("*.py"):
        dom0.write(f"/srv/benchmarks/{path.name}", path.read_bytes())
    before = dom0.inventory()
    for contender in ("ours", "peer"):
        printed = dom0.run(
            *("env", "--chdir=/srv", "python3", "-m", "benchmarks.dom0"),
            *(contender, NICS, ROUNDS),
        )
        with capsys.disabled():
            print(f"\n{contender}, {NICS} NICs: {json.loads(printed)}")
        assert dom0.inventory() == before

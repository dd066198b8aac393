# SPDX-License-Identifier: Apache-2.0
"""Measure the daemon on a large host, and adopt on two sizes of host.

Usage, in the sandbox: daemon idle|adopt NICS
"""

import contextlib
import json
import pathlib
import re
import resource
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import commands, ports
from tests.support import command
from tests.support import daemon as daemons

IDLE_SECONDS = 310
"""Long enough for one full pass."""


def memory_mb(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


def idle(ovs, xl, xenbridge, nics):
    rig.plug_all(ovs, nics)
    rig.boot_all(ovs, xl, nics, "ovs")
    started = time.perf_counter()
    with daemons.Daemon(xenbridge) as daemon:
        states = daemon.metric("nics")
        first_pass = time.perf_counter() - started
        if states != {("active",): len(nics)}:
            raise SystemExit(f"not every NIC is active: {daemon.codes()}")
        before = rig.cpu_seconds(daemon.pid)
        time.sleep(IDLE_SECONDS)
        return {
            "first_pass": first_pass,
            "cpu": (rig.cpu_seconds(daemon.pid) - before) / IDLE_SECONDS,
            "memory_mb": memory_mb(daemon.pid),
        }


def adopt(ovs, xl, xenbridge, nics):
    """Time a dry run for xl guests on br-int, each with its own file."""
    links, rows = [], []
    for number, nic in enumerate(nics, 1):
        pathlib.Path(f"/etc/xen/{number}.cfg").write_text(f"mac={nic.mac}")
        device = f"vif{number}.0"
        links.append(f"link add {device} up type veth peer name g{number}")
        rows += "--", "add-port", "br-int", device, "--", "set"
        rows += "Interface", device, f"external_ids:iface-id={nic.id}"
        rows += (f'external_ids:attached-mac="{nic.mac}"',)
        rows += (f"external_ids:xen-vm-uuid={nic.instance.uuid}",)
        rows += (f"external_ids:xen-vm-name=guest{number}",)
    (ovs.directory / "links").write_text("\n".join(links) + "\n")
    commands.run("ip", "-batch", ovs.directory / "links", timeout=600)
    ovs.vsctl(*rows)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    results = xenbridge.json("adopt", "--dry-run")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if sum(".cfg" in row["next"] for row in results) != len(nics):
        raise SystemExit(f"not every guest would be adopted: {results[0]}")
    return {"cpu": sum(after[:2]) - sum(before[:2])}


def main(what, count):
    with contextlib.redirect_stdout(sys.stderr), rig.dom0() as (ovs, xl):
        nics = [ports.port(number) for number in range(int(count))]
        run = {"idle": idle, "adopt": adopt}[what]
        return run(ovs, xl, command.Command(None), nics)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

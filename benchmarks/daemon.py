# SPDX-License-Identifier: Apache-2.0
"""Measure the daemon on a large host, and adopt on two sizes of host.

Usage, in the sandbox: daemon idle|adopt NICS
"""

import contextlib
import json
import os
import pathlib
import re
import resource
import sys
import time

from benchmarks import command as command_benchmark
from benchmarks import rig
from os_vif_xenbridge.testing import commands, loading, ports
from tests.support import command, etc
from tests.support import daemon as daemons

IDLE_SECONDS = 120


def cpu_seconds(pid):
    """Count its children too, such as iptables."""
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2]
    return sum(map(int, fields.split()[11:15])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


def idle(ovs, xenbridge, nics):
    rig.plug_all(ovs, nics)
    command_benchmark.boot_all(ovs, nics, "ovs")
    started = time.perf_counter()
    with daemons.Daemon(xenbridge) as daemon:
        states = daemon.metric("nics")
        first_pass = time.perf_counter() - started
        if states != {("active",): len(nics)}:
            raise SystemExit(f"not every NIC is active: {daemon.codes()}")
        before = cpu_seconds(daemon.pid)
        time.sleep(IDLE_SECONDS)
        return {
            "first_pass": first_pass,
            "cpu": (cpu_seconds(daemon.pid) - before) / IDLE_SECONDS,
            "memory_mb": memory_mb(daemon.pid),
        }


def adopt(ovs, xenbridge, nics):
    """Time a dry run for xl guests on br-int, each with its own file."""
    links, rows = [], []
    with etc.private_copy() as private:
        (private / "xen").mkdir(exist_ok=True)
        for number, nic in enumerate(nics, 1):
            (private / f"xen/{number}.cfg").write_text(f"mac={nic.mac}")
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
    with contextlib.redirect_stdout(sys.stderr), rig.switch() as ovs:
        path = ovs.directory / "xenbridge.conf"
        loading.write_config(path, ovsdb_connection=ovs.connection)
        nics = [ports.port(number) for number in range(int(count))]
        run = {"idle": idle, "adopt": adopt}[what]
        return run(ovs, command.Command(path), nics)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

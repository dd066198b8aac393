# SPDX-License-Identifier: Apache-2.0
"""Measure how long adopt cuts a guest off, and print it as JSON."""

import itertools
import json
import re
import signal
import statistics
import subprocess
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import guests, loading, ports

RUNS = 5


def xenbridge(ovs, *arguments):
    path = ovs.directory / "nova.conf"
    loading.write_config(path, ovsdb_connection=ovs.connection)
    command = [sys.executable, "-m", "os_vif_xenbridge.cli"]
    return subprocess.Popen(
        [*command, "--config-file", path, "--quiet", *arguments],
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process):
    printed, _ = process.communicate()
    if process.returncode:
        raise SystemExit(f"{process.args} failed:\n{printed}")
    return printed


def longest_silence(ovs, router, number):
    """Adopt a guest that pings without pause; play an agent with no delay."""
    port = ports.port(number)
    device = guests.Device(f"vif{number}.0", port.mac, f"10.0.3.{number + 10}")
    ids = {"iface-id": port.id, "xen-vm-uuid": port.instance.uuid}
    device.attach(ovs, "br-int", ids)
    ovs.bind(port.id, 3)
    device.ping(router.address)
    log = ovs.directory / "ping"
    with device.guest.entered(), log.open("w") as output:
        ping = ["ping", "-nD", "-i", "0.002", router.address]
        pinger = subprocess.Popen(ping, stdout=output)
    adopt = xenbridge(ovs, "adopt")
    uplink = f"xbu{port.id[:11]}"
    ovs.vsctl(
        *("wait-until", "Interface", uplink, "ofport>0"),
        *("--", "set", "Port", uplink, "tag=3"),
        *("--", "clear", "Port", uplink, "vlan_mode", "trunks"),
    )
    finish(adopt)
    wired = time.time()
    time.sleep(2)
    pinger.send_signal(signal.SIGINT)
    pinger.wait()
    stamps = re.findall(r"\[([\d.]+)\] 64 bytes", log.read_text())
    replies = list(map(float, stamps))
    if replies[-1] < wired:
        raise SystemExit("the guest did not get its network back")
    return max(b - a for a, b in itertools.pairwise(replies))


def adopt(ovs):
    router = guests.neighbour(ovs, 3, "10.0.3.1")
    gaps = [longest_silence(ovs, router, n) for n in range(1, 2 * RUNS + 1)]
    return {"median": statistics.median(gaps), "worst": max(gaps)}


if __name__ == "__main__":
    with rig.switch() as switch:
        print(json.dumps(adopt(switch)))

# SPDX-License-Identifier: Apache-2.0
"""Time the xenbridge command, and print the result as JSON.

Usage, in the sandbox: command look ovs|hybrid|linuxbridge [NICS]
                       command adopt
"""

import collections
import itertools
import json
import re
import signal
import statistics
import subprocess
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import (
    commands,
    guests,
    loading,
    namespaces,
    ports,
)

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


def boot_all(ovs, nics, kind):
    """Give each NIC a device, and a VLAN, in as few steps as possible."""
    links, rows = [], []
    guest_side = namespaces.Namespace()
    for number, nic in enumerate(nics):
        device = f"vif{number}.0"
        peer = f"peer name eth{number} netns {guest_side.name}"
        links.append(f"link add {device} up type veth {peer}")
        if kind == "ovs":
            rows += ["--", "add-port", nic.bridge, device]
        else:
            links.append(f"link set {device} master {nic.bridge}")
        if kind != "linuxbridge":
            uplink = ("xbu" if kind == "ovs" else "qvo") + nic.id[:11]
            rows += ["--", "set", "Port", uplink, f"tag={number // 20 + 1}"]
            rows += ["--", "clear", "Port", uplink, "vlan_mode", "trunks"]
    batch = ovs.directory / "links"
    batch.write_text("\n".join(links) + "\n")
    commands.run("ip", "-batch", batch, timeout=600)
    batch.write_text(
        "".join(f"link set eth{n} up\n" for n in range(len(nics)))
    )
    with guest_side.entered():
        namespaces.set_sysctl("ipv6/conf/all/disable_ipv6", 1)
        commands.run("ip", "-batch", batch, timeout=600)
    if rows:
        ovs.vsctl(*rows)


def look(ovs, kind, count=500):
    nics = [ports.port(n, kind) for n in range(int(count))]
    rig.plug_all(ovs, nics)
    boot_all(ovs, nics, kind)
    seconds = collections.defaultdict(list)
    for _ in range(RUNS):
        for verb in (["list"], ["check"], ["why", nics[0].id]):
            started = time.perf_counter()
            finish(xenbridge(ovs, *verb))
            seconds[verb[0]].append(time.perf_counter() - started)
    if finish(xenbridge(ovs, "list")).count("active") != len(nics):
        raise SystemExit("not every NIC is listed as active")
    return {name: statistics.median(took) for name, took in seconds.items()}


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


def main(what, *arguments):
    with rig.switch() as ovs:
        return {"look": look, "adopt": adopt}[what](ovs, *arguments)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

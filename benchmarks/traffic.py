# SPDX-License-Identifier: Apache-2.0
"""Measure one path to br-int, and print the result as JSON.

Usage, in the sandbox: traffic direct|patch|veth
"""

import json
import re
import statistics
import subprocess
import sys

from benchmarks import rig
from os_vif_xenbridge.testing import commands, guests, loading, ports


def connect(ovs, path):
    port = ports.port()
    device = guests.Device("vif1.0", port.mac, "10.0.3.10")
    if path == "direct":
        device.attach(ovs, "br-int", {"iface-id": port.id})
    else:
        with loading.loaded_plugin(
            ovsdb_connection=ovs.connection, link_type=path
        ):
            port.plug()
        device.attach(ovs, port.bridge)
    ovs.bind(port.id, 3)
    return device


def round_trip_us(device, peer):
    printed = device.guest.run("ping", "-c", 1000, "-i", 0.002, peer.address)
    times = map(float, re.findall(r"time=([\d.]+)", printed))
    return statistics.median(times) * 1000


def megabits(device, peer):
    with peer.guest.entered():
        server = subprocess.Popen(["iperf3", "-s1"], stdout=subprocess.DEVNULL)
    commands.wait_until(lambda: peer.guest.run("ss", "-Hltn"), "iperf3")
    report = device.guest.run("iperf3", "--json", "-t", 3, "-c", peer.address)
    server.wait()
    return json.loads(report)["end"]["sum_received"]["bits_per_second"] / 1e6


def main(path):
    with rig.switch() as ovs:
        peer = guests.neighbour(ovs, 3, "10.0.3.1")
        device = connect(ovs, path)
        return {
            "round_trip_us": round_trip_us(device, peer),
            "megabits": megabits(device, peer),
        }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

# SPDX-License-Identifier: Apache-2.0
"""Measure what a new port costs ovn-controller, and print it as JSON.

Usage, in the sandbox: ovn direct|patch|veth
"""

import json
import pathlib
import statistics
import sys
import time

from os_vif_xenbridge.testing import commands, guests, loading, openvswitch
from tests.ovn import chassis

LOGICAL_PORTS = 3000
PLUGS = 10


def fill(ovn):
    words = []
    for n in range(LOGICAL_PORTS):
        high, low = divmod(n, 256)
        addresses = f"02:00:00:00:{high:02x}:{low:02x} 10.1.{high}.{low}"
        words += ["--", "lsp-add", "net", f"other{n}"]
        words += ["--", "lsp-set-addresses", f"other{n}", addresses]
    ovn.nbctl(*words)


def spent(directory):
    """Return the controller's seconds of CPU and its recomputes so far."""
    (control,) = directory.glob("ovn-controller.*.ctl")
    counter = ("coverage/read-counter", "lflow_run")
    recomputes = int(commands.run("ovs-appctl", "-t", control, *counter))
    pid = control.name.split(".")[1]
    nanoseconds = pathlib.Path(f"/proc/{pid}/schedstat").read_text().split()[0]
    return int(nanoseconds) / 1e9, recomputes


def one_plug(ovs, ovn, number, path):
    port = ovn.add_port("net", number, secured=False)
    ovn.sync()
    time.sleep(1)
    before = spent(ovs.directory)
    if path == "direct":
        device = guests.Device(f"vif{number}.0", port.mac, port.address)
        device.attach(ovs, "br-int", {"iface-id": port.id})
    else:
        port.plug()
    time.sleep(2)
    after = spent(ovs.directory)
    if not ovn.is_up(port):
        raise SystemExit(f"port {port.id} was not bound")
    return [b - a for a, b in zip(before, after, strict=True)]


def main(path):
    with (
        openvswitch.OpenVSwitch() as ovs,
        chassis.Ovn(ovs, ovs.directory).running() as ovn,
        loading.loaded_plugin(
            ovsdb_connection=ovs.connection,
            link_type="veth" if path == "veth" else "patch",
        ),
    ):
        ovn.add_peer("net", 200)
        fill(ovn)
        costs = [one_plug(ovs, ovn, n + 1, path) for n in range(PLUGS)]
    seconds, recomputes = map(statistics.median, zip(*costs, strict=True))
    return {"cpu_ms": seconds * 1000, "recomputes": recomputes}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

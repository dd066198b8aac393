# SPDX-License-Identifier: Apache-2.0
"""Time our hotplug script beside Xen's.

Usage, in the sandbox: hotplug start|storm ovs|linuxbridge NICS
"""

import collections
from concurrent import futures
import contextlib
import json
import os
import statistics
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import ports
from tests.hotplug import toolstack
from tests.support import command
from tests.support import daemon as daemons

RUNS = 11


def time_starts(xl, port, xens_script):
    seconds = collections.defaultdict(list)
    forms = {
        "xen": (port.bridge, xens_script),
        "ours": (f"{port.id}:1500", "vif-xenbridge"),
    }
    for _ in range(RUNS):
        for contender, (bridge, script) in forms.items():
            domain = xl.create(
                bridge, port.mac, guest_id=port.instance.uuid, script=script
            )
            started = time.perf_counter()
            # With a timeout, subprocess looks for the end every 50 ms.
            domain.call("online", timeout=None)
            seconds[contender].append(time.perf_counter() - started)
            domain.destroy()
    return {name: statistics.median(took) for name, took in seconds.items()}


def start(ovs, xl, nics, kind):
    """Time one start of a port that is plugged."""
    rig.plug_all(ovs, nics)
    script = "vif-openvswitch" if kind == "ovs" else "vif-bridge"
    alone = time_starts(xl, nics[0], script)["ours"]
    with daemons.Daemon(command.Command(None)) as daemon:
        daemon.metric("nics")
        return time_starts(xl, nics[0], script) | {"no daemon": alone}


def storm(ovs, xl, nics, kind):
    """Start every guest at once, with nothing plugged."""
    suffix = "" if kind == "ovs" else ":linux/brq-test"
    domains = [
        xl.create(f"{port.id}:1500{suffix}", port.mac, name=port.id)
        for port in nics
    ]
    with (
        daemons.Daemon(command.Command(None)),
        futures.ThreadPoolExecutor(len(domains)) as pool,
    ):
        started = time.perf_counter()
        starts = [pool.submit(domain.start) for domain in domains]
        errors = list(filter(None, (each.exception() for each in starts)))
        seconds = time.perf_counter() - started
    for error in errors[:3]:
        print(error)
    return {"started": len(domains) - len(errors), "seconds": seconds}


def main(what, kind, count):
    with (
        contextlib.redirect_stdout(sys.stderr),
        rig.switch() as ovs,
        toolstack.dom0() as xl,
    ):
        os.symlink(ovs.directory, "/run/openvswitch")
        nics = [ports.port(number, kind) for number in range(int(count))]
        return {"start": start, "storm": storm}[what](ovs, xl, nics, kind)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

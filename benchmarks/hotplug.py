# SPDX-License-Identifier: Apache-2.0
"""Time our hotplug script beside Xen's, for a port that is plugged.

Usage, in the sandbox: hotplug ovs|linuxbridge NICS
"""

import collections
import json
import os
import statistics
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import ports
from tests.hotplug import toolstack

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


def main(kind, count):
    with rig.switch() as ovs, toolstack.dom0() as xl:
        os.symlink(ovs.directory, "/run/openvswitch")
        nics = [ports.port(number, kind) for number in range(int(count))]
        rig.plug_all(ovs, nics)
        script = "vif-openvswitch" if kind == "ovs" else "vif-bridge"
        return time_starts(xl, nics[0], script)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

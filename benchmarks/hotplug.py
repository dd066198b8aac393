# SPDX-License-Identifier: Apache-2.0
"""Time our hotplug script beside Xen's, for a port that is plugged.

Usage, in the sandbox: hotplug ovs|linuxbridge NICS
"""

import collections
from concurrent import futures
import json
import os
import resource
import statistics
import sys
import time

from os_vif_xenbridge.testing import loading, openvswitch, ports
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
            domain.call("online")
            seconds[contender].append(time.perf_counter() - started)
            domain.destroy()
    return {name: statistics.median(took) for name, took in seconds.items()}


def main(kind, count):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with openvswitch.OpenVSwitch() as ovs, toolstack.dom0() as xl:
        os.symlink(ovs.directory, "/run/openvswitch")
        ovs.add_integration_bridge()
        nics = [ports.port(number, kind) for number in range(int(count))]
        with (
            loading.loaded_plugin(
                ovsdb_connection=ovs.connection, timeout=600
            ),
            futures.ThreadPoolExecutor(32) as pool,
        ):
            list(pool.map(ports.Port.plug, nics))
        script = "vif-openvswitch" if kind == "ovs" else "vif-bridge"
        return time_starts(xl, nics[0], script)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

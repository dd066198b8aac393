# SPDX-License-Identifier: Apache-2.0
"""Time one contender on a fresh Open vSwitch, and print the result as JSON.

Usage, in the sandbox: plugging CONTENDER KIND COUNT serial|threads
"""

from concurrent import futures
import json
import resource
import socket
import sys
import sysconfig
import time

from oslo_config import cfg

from benchmarks import floor, kernel_floor, rig
from os_vif_xenbridge.testing import commands, loading, ports

THREADS = 32


def seconds(action, items, threads=1):
    started = time.perf_counter()
    if threads == 1:
        for item in items:
            action(item)
    else:
        with futures.ThreadPoolExecutor(threads) as pool:
            list(pool.map(action, items))
    return time.perf_counter() - started


def resident_mb():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize() / 1e6


def time_floor(ovs, nics, threaded):
    size, prefix = (THREADS, "threads_") if threaded else (1, "")
    batches = [nics[n : n + size] for n in range(0, len(nics), size)]
    client = floor.Floor(ovs.connection)
    took = {f"{prefix}plug": seconds(client.plug, batches)}
    require_wired(ovs, nics, "ovs")
    took[f"{prefix}unplug"] = seconds(client.unplug, batches)
    require_gone("fbr")
    return took


def time_kernel_floor(ovs, nics, threaded):
    kernel_floor.add_network(nics[0].vif.bridge_name)
    took = seconds(kernel_floor.plug, [nics])
    require_wired(ovs, nics, "linuxbridge")
    if not threaded:
        return {"plug": took}
    took = seconds(kernel_floor.unplug, [kernel_floor.GROUP])
    require_gone("xbr")
    return {"threads_unplug": took}


def time_plugin(ovs, nics, kind, threaded):
    # Connect, and start any privsep helper, before the clock does.
    nics[0].plug()
    nics[0].unplug()
    memory, cpu = resident_mb(), time.process_time()
    took = seconds(ports.Port.plug, nics, THREADS if threaded else 1)
    cpu = time.process_time() - cpu
    require_wired(ovs, nics, kind)
    if threaded:
        results = {
            "threads_plug": took,
            "threads_unplug": seconds(ports.Port.unplug, nics, THREADS),
        }
    else:
        results = {
            "plug": took,
            "cpu_ms": cpu / len(nics) * 1000,
            "memory_mb": resident_mb() - memory,
            "replug": seconds(ports.Port.plug, nics),
            "unplug": seconds(ports.Port.unplug, nics),
        }
    require_gone("xbr")
    return results


def require_gone(prefix):
    if left := [n for _, n in socket.if_nameindex() if n.startswith(prefix)]:
        raise SystemExit(f"{len(left)} bridges are left")


def require_wired(ovs, nics, kind):
    if kind == "linuxbridge":
        commands.run("ip", "link", "show", nics[0].vif.bridge_name)
        return
    listing = ovs.vsctl(
        "--columns=external_ids", "find", "Interface", "ofport>0"
    )
    if missing := [nic.id for nic in nics if nic.id not in listing]:
        raise SystemExit(f"{len(missing)} ports have no working uplink")


def configure_peer(ovs):
    path = ovs.directory / "peer.conf"
    helper = f"helper_command = {sysconfig.get_path('scripts')}/privsep-helper"
    path.write_text(
        f"[os_vif_ovs]\novsdb_connection = {ovs.connection}\n"
        "per_port_bridge = true\nisolate_vif = true\n"
        f"[oslo_concurrency]\nlock_path = {ovs.directory}\n"
        f"[vif_plug_ovs_privileged]\n{helper}\n"
        f"[vif_plug_linux_bridge_privileged]\n{helper}\n"
    )
    cfg.CONF(["--config-file", str(path)])


def make_ports(contender, kind, count):
    if kind == "linuxbridge":
        plugin = "linux_bridge" if contender == "peer" else "xenbridge"
        nics = [ports.port(n, kind, plugin=plugin) for n in range(count)]
        for nic in nics:
            nic.vif.network.should_provide_bridge = True
            nic.vif.network.bridge_interface = None
            nic.vif.has_traffic_filtering = True
        return nics
    plugin = "ovs" if contender == "peer" else "xenbridge"
    return [
        ports.port(n, kind, plugin=plugin, datapath_type="netdev")
        for n in range(count)
    ]


def main(contender, kind, count, mode):
    nics = make_ports(contender, kind, int(count))
    with rig.switch() as ovs:
        if contender == "floor":
            timer = time_floor if kind == "ovs" else time_kernel_floor
            return timer(ovs, nics, mode == "threads")
        configure_peer(ovs)
        with loading.loaded_plugin(ovsdb_connection=ovs.connection):
            return time_plugin(ovs, nics, kind, mode == "threads")


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

# SPDX-License-Identifier: Apache-2.0
"""Time each interface on a host of one size, and print the seconds as JSON.

Usage, in the sandbox: scale ovs|hybrid|linuxbridge NICS
"""

import collections
import contextlib
import json
import statistics
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import commands, loading, ports
from tests.hotplug import toolstack
from tests.support import command
from tests.support import daemon as daemons

STARTS = 11
REPEATS = 3
XENBRIDGE = command.Command(None)


class Host:
    """Guests run on `count` ports. One more port is plugged and started."""

    def __init__(self, ovs, xl, kind, count):
        self.samples = collections.defaultdict(list)
        self.ovs, self.xl, self.kind = ovs, xl, kind
        self.spare, *nics = (ports.port(n, kind) for n in range(count + 1))
        self.running = nics[0]
        self.port_list = ovs.directory / "ports"
        self.port_list.write_text("".join(f"{nic.id}\n" for nic in nics))
        rig.plug_all(ovs, nics)
        rig.boot_all(ovs, xl, nics, kind)
        self.booted_at = time.monotonic()

    @contextlib.contextmanager
    def timing(self, name):
        started = time.perf_counter()
        yield
        self.samples[name].append(time.perf_counter() - started)

    def time_commands(self):
        spare, running = self.spare, self.running.id
        bridges = {
            "ovs": [],
            "hybrid": ["--bridge=br-int", "--linux-bridge=qbr-spare"],
            "linuxbridge": ["--linux-bridge=brq-test"],
        }[self.kind]
        for verb, *words in (
            *(["list"], ["check"], ["status"], ["repair"]),
            *(["show", running], ["why", running]),
            ["gc", "--dry-run", "--valid-ports", self.port_list],
            ["adopt", "--dry-run"],
            ["plug", "--port", spare.id, "--mac", spare.mac, *bridges],
            ["unplug", spare.id],
        ):
            with self.timing(verb):
                XENBRIDGE(verb, *words)

    def time_plugin(self):
        with loading.loaded_plugin(ovsdb_connection=self.ovs.connection):
            for _ in range(REPEATS):
                with self.timing("plug()"):
                    self.spare.plug()
                with self.timing("unplug()"):
                    self.spare.unplug()
            self.spare.plug()

    def time_starts(self):
        port = self.spare
        ours = f"{port.id}:1500", "vif-xenbridge"
        xens = "vif-openvswitch" if self.kind == "ovs" else "vif-bridge"
        self.start_and_stop("With no daemon", *ours)
        with daemons.Daemon(XENBRIDGE) as daemon:
            daemon.metric("nics")
            self.start_and_stop("The daemon's first", *ours)
            # A Linux bridge reports each new port again after 15 s.
            time.sleep(max(self.booted_at + 17 - time.monotonic(), 0))
            cpu = 0
            for _ in range(STARTS):
                self.start_and_stop("Xen's script", port.bridge, xens)
                cpu -= rig.cpu_seconds(daemon.pid)
                self.start_and_stop("Our script", *ours)
                cpu += rig.cpu_seconds(daemon.pid)
            self.samples["The daemon's CPU"] = [cpu / STARTS]
            self.time_repair(daemon)

    def start_and_stop(self, name, bridge, script):
        """Each start has a new domid."""
        port = self.spare
        domain = self.xl.create(
            bridge, port.mac, guest_id=port.instance.uuid, script=script
        )
        with self.timing(name):
            # With a timeout, subprocess looks for the end every 50 ms.
            domain.call("online", timeout=None)
        toolstack.write(domain.backend, online=0)
        domain.call("offline")
        domain.crash()
        # Let the daemon finish, so that it does not slow the next start.
        time.sleep(0.3)

    def time_repair(self, daemon):
        repaired = f"{self.running.id}: repaired"
        if self.kind == "ovs":
            self.ovs.vsctl("del-port", "vif1.0")
        else:
            commands.run("ip", "link", "set", "vif1.0", "nomaster")
        with self.timing("Damage to repair"):
            daemon.await_log(repaired)


def main(kind, count):
    with contextlib.redirect_stdout(sys.stderr), rig.dom0() as (ovs, xl):
        host = Host(ovs, xl, kind, int(count))
        host.time_commands()
        host.time_plugin()
        host.time_starts()
    return {k: statistics.median(v) for k, v in host.samples.items()}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

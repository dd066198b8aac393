# SPDX-License-Identifier: Apache-2.0
"""Start many guests at once, with nothing plugged.

Usage, in the sandbox: hotplug ours|xen ovs|linuxbridge NICS
"""

import contextlib
import json
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import commands, ports
from tests.hotplug import toolstack
from tests.support import command
from tests.support import daemon as daemons


def create(xl, contender, kind, nics):
    if contender == "ours":
        suffix = "" if kind == "ovs" else ":linux/brq-test"
        return xl.create_many((f"{n.id}:1500{suffix}", n.mac) for n in nics)
    bridge, script = "br-int", "vif-openvswitch"
    if kind != "ovs":
        bridge, script = "brq-test", "vif-bridge"
        commands.run("ip", "link", "add", bridge, "up", "type", "bridge")
    return xl.create_many(((bridge, nic.mac) for nic in nics), script)


def main(contender, kind, count):
    nics = [ports.port(number, kind) for number in range(int(count))]
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        _, xl = stack.enter_context(rig.dom0())
        domains = create(xl, contender, kind, nics)
        if contender == "ours":
            stack.enter_context(daemons.Daemon(command.Command(None)))
        started = time.perf_counter()
        errors = toolstack.start_together(domains)
        seconds = time.perf_counter() - started
        print(*errors[:3], sep="\n")
    return {"started": len(domains) - len(errors), "seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

# SPDX-License-Identifier: Apache-2.0
"""Count forbidden frames around a guest's start, and print them as JSON.

Usage, in the sandbox: gate ROUNDS PYTHON_OF_THE_RELEASE_BEFORE_THE_GATE
"""

import contextlib
import functools
import json
import pathlib
import sys
import tempfile
import time

from os_vif_xenbridge.testing import loading
from tests.neutron import deployment, gate, tenants
from tests.support import command, daemon, traffic, uplinks

NEUTRONS_DEFAULT = "[agent]\npolling_interval = 2"
SECONDS_OF_AN_OUTAGE = 5


def first_start(neutron, pair, service):
    pair.create()
    with pair.sending():
        began = time.monotonic()
        pair.start()
    return began


def agent_down(neutron, pair, service):
    pair.create()
    with pair.sending():
        with neutron.agent.frozen():
            pair.start()
            time.sleep(SECONDS_OF_AN_OUTAGE)
        began = time.monotonic()
    return began


def guest_reboot(neutron, pair, service):
    pair.boot()
    pair.close()
    pair.stop_stock()
    pair.net.await_agent()
    return first_start(neutron, pair, service)


def host_reboot(neutron, pair, service, has_broker=True):
    pair.boot()
    pair.power_off()
    service.kill()
    pair.create()
    with pair.sending(), neutron.rebooted():
        service.start()
        pair.start()
        if not has_broker:
            with neutron.agent_without_broker():
                time.sleep(SECONDS_OF_AN_OUTAGE)
        began = time.monotonic()
    return began


def power_cut(neutron, pair, service):
    return host_reboot(neutron, pair, service, has_broker=False)


def vswitchd_restart(neutron, pair, service):
    pair.boot()
    with pair.sending():
        with neutron.ovs.vswitchd.dead():
            time.sleep(0.1)
            began = time.monotonic()
        pair.await_stock_leak(0)
    return began


def opening(neutron, pair, service):
    """Return the seconds from a proof to the first frames, with no agent."""
    ovs, name = neutron.ovs, uplinks.name(pair.port)
    pair.boot()
    frames = traffic.Forbidden(pair.domain.nic.tap, pair.port, pair.net.peer)
    with neutron.agent.frozen(), frames:
        match = f"table=60,in_port={name}"
        actions = ovs.ofctl("dump-flows", "br-int", match).split()[-1]
        ovs.ofctl("del-flows", "br-int", match)
        uplinks.await_gate(ovs, pair.port, is_open=False)
        time.sleep(1)
        ovs.ofctl("add-flow", "br-int", f"{match},priority=100,{actions}")
        began = time.monotonic()
        return frames.await_network(began) - began


EVENTS = {
    "A first start": first_start,
    "A start while the agent is down": agent_down,
    "A guest's reboot": guest_reboot,
    "The host's reboot": host_reboot,
    "The same without RabbitMQ": power_cut,
    "A restart of ovs-vswitchd": vswitchd_restart,
}


def measure(event, neutron, pair, service):
    began = event(neutron, pair, service)
    ours, stock = pair.counts
    return {
        "ours": ours,
        "stock": stock,
        "our_seconds": pair.our_frames.await_network(began) - began,
        "stock_seconds": pair.stock_frames.await_network(began) - began,
    }


def repeat(step, rounds, neutron, xl, service):
    """Run a step on a new network each time, and return its results."""
    results, group = [], tenants.security_group()
    for _ in range(rounds):
        net = tenants.Network(neutron.ovs, group)
        pair = gate.Pair(neutron.ovs, net, xl)
        with contextlib.closing(net), contextlib.closing(pair):
            results.append(step(neutron, pair, service))
    return results


def main(rounds, old_python):
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        start(contextlib.redirect_stdout(sys.stderr))
        directory = pathlib.Path(tempfile.mkdtemp())
        neutron = start(deployment.WithAgent(directory).running())
        neutron.configure_agent(NEUTRONS_DEFAULT)
        start(loading.loaded_plugin(ovsdb_connection=neutron.ovs.connection))
        results = {}
        for name, python in ("before", old_python), ("ours", sys.executable):
            with (
                gate.dom0(neutron.ovs, python) as xl,
                daemon.Daemon(
                    command.Command(None, [python, "-I"])
                ) as service,
            ):
                rig = int(rounds), neutron, xl, service
                results[name] = {
                    title: repeat(functools.partial(measure, event), *rig)
                    for title, event in EVENTS.items()
                }
                if name == "ours":
                    results["opening"] = repeat(opening, *rig)
        return results


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

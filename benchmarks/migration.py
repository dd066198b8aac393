# SPDX-License-Identifier: Apache-2.0
"""Measure the gap that a migration makes in pings, and print it as JSON.

Usage, in the sandbox: migration agent|vxlan|ovn ROUNDS [CONTENDER...]
"""

import contextlib
import json
import os
import pathlib
import sys
import tempfile
import time

from os_vif_xenbridge.testing import commands, namespaces
from tests.neutron import deployment, tenants
from tests.neutron.migration import checks, guests, hosts
from tests.support import traffic

NEUTRONS_DEFAULT = "[agent]\npolling_interval = 2"
COPY_SECONDS = 30
SECONDS_TO_SETTLE = 5
# On a busy machine, a shorter silence may be only a late reply.
SHORTEST_SILENCE = 0.1

# What libvirt does with a device under nova's own driver.
_PEERS_SCRIPT = """#!/bin/bash
. "$(dirname "$0")/vif-common.sh"
read -r bridge ids <<<"$(xenstore_read "$XENBUS_PATH/bridge")"
ovs-vsctl --if-exists del-port "$dev"
if [[ $command == online ]]; then
    setup_virtual_bridge_port "$dev"
    ovs-vsctl add-port "$bridge" "$dev" ${ids:+-- set Interface "$dev" $ids}
    ip link set "$dev" up
    success
fi
"""
_PEERS_PLUG = """
import sys, os_vif
from oslo_config import cfg
from os_vif_xenbridge.testing import ports
verb, port_id, mac = sys.argv[2:]
cfg.CONF(["--config-file", sys.argv[1]])
os_vif.initialize()
port = ports.port(port_id=port_id, plugin="ovs", mtu=0, datapath_type="netdev")
port.vif.address = mac
getattr(port, verb)()
"""


class Ours:
    def __init__(self, api, role, words):
        self._api, self._role, self._words = api, role, words

    def start(self, guest, host):
        guest.start(host)

    def move(self, guest, source, target):
        self._api.role = self._role
        source.run(*self._words, guest.name, target.name, timeout=300)

    def stop(self, guest, host):
        host.run("xl", "destroy", guest.name)
        host.xenbridge("unplug", guest.port.id)


class Peer:
    """Os-vif's ovs plugin, with nova's requests to neutron in nova's order."""

    def __init__(self, per_port_bridge):
        self._has_bridge = per_port_bridge

    def start(self, guest, host):
        port = guest.port
        bridge = (
            f"br-int external_ids:iface-id={port.id} "
            f'external_ids:attached-mac="{port.mac}"'
        )
        if self._has_bridge:
            bridge = f"pb{port.id}"[:14]
        guest.config["nics"][0].update(script="vif-peer", bridge=bridge)
        self._call("plug", guest, host)
        guest.start(host)

    def move(self, guest, source, target):
        port = f"ports/{guest.port.id}"

        def ask(method, path, body=None):
            tenants.call(method, port + path, body, token="service")

        ask("POST", "/bindings", {"binding": {"host": target.name}})
        self._call("plug", guest, target)
        profile = {"migrating_to": target.name}
        ask("PUT", "", {"port": {"binding:profile": profile}})
        if self._has_bridge:
            # As nova waits for network-vif-plugged.
            commands.wait_until(
                lambda: checks.is_wired(target, guest.port), "neutron"
            )
        source.run("xl", "migrate", guest.name, target.name)
        ask("PUT", f"/bindings/{target.name}/activate")
        self._call("unplug", guest, source)
        ask("DELETE", f"/bindings/{source.name}")
        ask("PUT", "", {"port": {"device_owner": "compute:xen"}})

    def stop(self, guest, host):
        host.run("xl", "destroy", guest.name)
        self._call("unplug", guest, host)

    def _call(self, verb, guest, host):
        script = host.root / "etc/xen/scripts/vif-peer"
        script.write_text(_PEERS_SCRIPT)
        script.chmod(0o755)
        options = host.root / "peer.conf"
        options.write_text(
            f"[os_vif_ovs]\novsdb_connection = {host.ovs.connection}\n"
            f"per_port_bridge = {self._has_bridge}\nisolate_vif = true\n"
            "[vif_plug_ovs_privileged]\nhelper_command = privsep-helper\n"
        )
        port = guest.port
        host.run(
            sys.executable, "-c", _PEERS_PLUG, options, verb, port.id, port.mac
        )


def one_move(contender, guest, source, target, observers):
    """Return seconds, but for `leaks`, which counts datagrams."""
    for observer in observers.values():
        traffic.await_ping(observer, guest)
    with contextlib.ExitStack() as stack:
        knocking = stack.enter_context(
            traffic.Knocking(guest.device, *observers.values())
        )
        streams = {
            name: stack.enter_context(traffic.PingStream(observer, guest))
            for name, observer in observers.items()
        }
        contender.move(guest, source, target)
        time.sleep(SECONDS_TO_SETTLE)
    stopped, resumed = source.time_of("suspending"), target.time_of("running")
    pause = resumed - stopped
    first = min(t for t in streams["elsewhere"].reply_times if t > resumed)
    return {
        "pause": pause,
        "share": first - resumed,
        "leaks": knocking.heard[traffic.CLOSED_PORT],
        **{
            name: max(stream.silence(SHORTEST_SILENCE) - pause, 0)
            for name, stream in streams.items()
        },
    }


def measure(contender, net, pair, neighbours, rounds):
    source, target = pair
    guest = guests.Guest([guests.bound_port(net, source)])
    with guest.device.guest.entered():
        # A PV driver sends a gratuitous ARP when it has reconnected.
        namespaces.set_sysctl("ipv4/conf/eth0/arp_notify", 1)
    contender.start(guest, source)
    moves = []
    for _ in range(rounds):
        observers = {
            "elsewhere": net.peer,
            "source": neighbours[source],
            "target": neighbours[target],
        }
        moves.append(one_move(contender, guest, source, target, observers))
        print(moves[-1], file=sys.stderr)
        source, target = target, source
    contender.stop(guest, source)
    guest.close()
    return moves


def main(driver, rounds, *names):
    kind = {
        "agent": deployment.WithAgent,
        "vxlan": deployment.WithL2Population,
        "ovn": deployment.WithOvn,
    }[driver]
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        neutron = start(kind(pathlib.Path(tempfile.mkdtemp())).running())
        *pair, api = start(hosts.pair(neutron, NEUTRONS_DEFAULT))
        net = tenants.Network(neutron.ovs, tenants.security_group())
        neighbours = {h: start(guests.neighbour(net, h)) for h in pair}
        for host in pair:
            (host.stages / "copying.seconds").write_text(f"{COPY_SECONDS}")
        contenders = {
            "service": Ours(api, "service", ["xenbridge", "migrate"]),
            "admin": Ours(api, "admin", ["xenbridge", "migrate"]),
            "plain": Ours(api, "admin", ["xl", "migrate"]),
            "ovs": Peer(per_port_bridge=False),
            "per_port_bridge": Peer(per_port_bridge=True),
        }
        moves = {
            name: measure(contenders[name], net, pair, neighbours, int(rounds))
            for name in names or contenders
        }
    return {"moves": moves, "load": os.getloadavg()[1]}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

# SPDX-License-Identifier: Apache-2.0
import contextlib
import functools

import pytest

from os_vif_xenbridge.testing import commands
from tests.neutron.migration import guests, hosts
from tests.support import services, traffic

_GUESTS_FILES = "/etc/xen/auto /etc/xen/*.cfg /etc/libvirt/libxl /run/libvirt"


@pytest.fixture(scope="module")
def hosts_agent_options():
    return ""


@pytest.fixture(scope="session")
def pairs(neutron):
    """Modules share their two hosts, unless the agents' options differ."""
    with contextlib.ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def pair_with(options):
            stack.close()
            return stack.enter_context(hosts.pair(neutron, options))

        yield pair_with


@pytest.fixture
def two_hosts(pairs, hosts_agent_options):
    return pairs(hosts_agent_options)


@pytest.fixture
def source(two_hosts, api):
    return two_hosts[0]


@pytest.fixture
def target(two_hosts, api):
    return two_hosts[1]


@pytest.fixture
def api(two_hosts):
    *both, relay = two_hosts
    yield relay
    relay.reset()
    for host in both:
        # pytest shows this if the test has failed.
        for log in (host.daemon.log, host.agent.log):
            print(host.name, log.name, services.tail(log, 25), sep="\n")
    for host in both:
        commands.wait_until(
            lambda host=host: not list(host.root.glob("run/*/arrivals/*")),
            "the daemon to end each move",
            90,
        )
        for note in host.notes():
            note.unlink()
        host.run("sh", "-c", f"rm -rf {_GUESTS_FILES}")
        if any(name.startswith("xb") for name in host.ovs.ports("br-int")):
            host.xenbridge("unplug", "--all", "--force")


@pytest.fixture
def boot(net, source, target):
    """Start a guest on the source."""
    with contextlib.ExitStack() as stack:

        def boot(ports=None, peer=net.peer, **options):
            ports = ports or [guests.bound_port(net, source)]
            guest = guests.Guest(ports, **options)
            stack.callback(guest.close)
            guest.start(source)
            traffic.await_ping(peer, guest)
            return guest

        yield boot
        for host in source, target:
            for row in host.stages.glob("*.row"):
                # It fails for a domain whose devices are on their way.
                host.run("xl", "destroy", row.stem, check=False)
                row.unlink(missing_ok=True)

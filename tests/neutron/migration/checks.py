# SPDX-License-Identifier: Apache-2.0
"""Run a move, and say what must hold during it and after it."""

import contextlib
import json
import subprocess
import time

from os_vif_xenbridge.deadline import Deadline
from tests.neutron import tenants
from tests.neutron.migration import guests
from tests.neutron.migration.toolstack import RUNNING
from tests.support import traffic


def by_guest(output):
    rows = json.loads(output)
    return {row["guest"]: (row["result"], row["detail"]) for row in rows}


def migrate(source, *words, status=0):
    done = source.xenbridge("migrate", "-f", "json", *words, status=status)
    return by_guest(done.stdout)


class _Command(subprocess.Popen):
    def rows(self, status=0):
        output, errors = self.communicate(timeout=300)
        assert self.returncode == status, output + errors
        return by_guest(output)


@contextlib.contextmanager
def migrating(source, guest, target="xen2"):
    """Yield the command, while it runs."""
    words = ["migrate", "-f", "json", "--", guest.name, target]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with _Command([*source.xenbridge.argv, *words], **pipes, text=True) as run:
        try:
            yield run
        finally:
            run.kill()
            if not run.stdout.closed:
                # pytest shows this if the test has failed.
                print(*run.communicate())


@contextlib.contextmanager
def undisturbed(guest, peer):
    """A TCP connection survives, and no forbidden frame passes."""
    with (
        guests.connection(guest, peer) as exchange,
        traffic.Forbidden(guest.device, guest.port, peer) as frames,
    ):
        yield
        exchange()
        frames.await_network()
    assert frames.passed == 0


def is_wired(host, port):
    (name,) = host.ovs.carriers(port.id)
    ids = host.ovs.row("Interface", name)["external_ids"]
    tag = host.ovs.row("Port", name)["tag"]
    return "ovn-installed" in ids or tag not in ([], 4095)


def in_neutron(port):
    found = tenants.call("GET", f"ports/{port.id}")
    state = {
        "host": found["binding:host_id"],
        "owner": found["device_owner"],
        "profile": found["binding:profile"],
        "status": found["status"],
    }
    if state["owner"].startswith("compute:"):
        bindings = tenants.call("GET", f"ports/{port.id}/bindings")
        state["bindings"] = [each["host"] for each in bindings]
    return state


def leftovers(host, port):
    """Return the host's rows and devices that are named after the port."""
    names = host.ovs.vsctl("--bare", "--columns=name", "list", "Interface")
    names += " " + host.run("ls", "/sys/class/net")
    return [name for name in names.split() if port.id[:11] in name]


def assert_at_rest(guest, home, other, peer, patience=0, may_be_down=False):
    """The guest runs at `home`, with its network, and nothing else is left.

    :param patience: seconds for the daemons to get there.
    :param may_be_down: accept that status of a port too.
    """

    def seen(port):
        state = in_neutron(port)
        if may_be_down and state["status"] == "DOWN":
            state["status"] = "ACTIVE"
        return state

    def found():
        return (
            home.domains().get(guest.name),
            [name for name in other.domains() if name.startswith(guest.name)],
            [seen(port) for port in guest.ports],
            [name for port in guest.ports for name in leftovers(other, port)],
            list(home.root.glob("run/xenbridge/arrivals/*"))
            + list(other.root.glob("run/xenbridge/arrivals/*")),
        )

    port = {
        "host": home.name,
        "owner": "compute:xen",
        "profile": {},
        "status": "ACTIVE",
        "bindings": [home.name],
    }
    wanted = RUNNING, [], [port] * len(guest.ports), [], []
    give_up = Deadline.after(patience)
    while (state := found()) != wanted and not give_up.expired():
        time.sleep(1)
    assert state == wanted
    traffic.await_ping(peer, guest)
    assert not traffic.breaches(guest.device, guest.port, peer)

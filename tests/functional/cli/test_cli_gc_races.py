# SPDX-License-Identifier: Apache-2.0
"""A guest that starts while gc or unplug is at work keeps its network."""

import contextlib
import time

import pytest

from os_vif_xenbridge import host
from os_vif_xenbridge.backend import Part
from os_vif_xenbridge.ports import gc, unplug
from os_vif_xenbridge.testing import guests, loading, ports


def collect(here, snapshot):
    later = time.time() + 10
    policy = gc.Policy(gc.PortList(frozenset(), later), 0, later)
    return gc.remove(here, snapshot, policy)


def unplug_all(here, snapshot):
    return unplug.unplug(
        here, snapshot, snapshot.port_ids, force=False, dry_run=False
    )


@pytest.mark.parametrize("remove", [collect, unplug_all])
@pytest.mark.parametrize("kind", ["ovs", "hybrid", "linuxbridge"])
@pytest.mark.parametrize(
    "moment", ["after the listing", "after the last look"]
)
def test_a_guest_that_starts(ovs, plugin, router, remove, kind, moment):
    port, started = ports.port(1, kind), []
    port.plug()
    settings = loading.settings(ovsdb_connection=ovs.connection)

    def start():
        started.append(guests.start(ovs, port, 1, "10.0.3.10"))

    with contextlib.closing(host.Host(settings)) as here:
        snapshot = here.snapshot()
        if moment == "after the listing":
            start()
        else:
            first = here.backends[Part.OVS]
            carry_on = first.unplug
            first.unplug = lambda *arguments: (start(), carry_on(*arguments))
        (outcome,) = remove(here, snapshot)

    assert outcome.result == "skipped"
    if kind == "linuxbridge":
        ovs.vsctl("del-port", router.name)
        router.enslave("brq-test")
    else:
        ovs.bind(port.id, 3)
    assert started[0].ping(router.address) == 3

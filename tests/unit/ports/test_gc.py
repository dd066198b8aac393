# SPDX-License-Identifier: Apache-2.0
"""Which ports gc takes for orphans."""

import dataclasses

from hypothesis import assume, given
from hypothesis import strategies as st
import pytest

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Layout,
    Nic,
    Stray,
    XapiState,
)
from os_vif_xenbridge.ports import gc
from tests.unit.ovs.hosts import wiring

NOW = 10_000
HOUR = 3600
ONE, TWO = wiring(1).port_id, wiring(2).port_id
RUNNING = [GuestDevice("vif1.0", 1500)]


def host(*nics, **fields):
    return HostSnapshot(nics={n.wiring.port_id: n for n in nics}, **fields)


def orphans_of(snapshot, valid, min_age, now):
    return gc.orphans(snapshot, gc.Policy(valid, min_age, now))


def listing(*ids, saved_at=NOW):
    return gc.PortList(frozenset(ids), saved_at)


@pytest.mark.parametrize(
    ("facts", "valid", "is_orphan"),
    [
        ({}, listing(TWO), True),
        ({}, listing(ONE), False),
        ({}, None, True),
        ({"devices": RUNNING}, None, False),
        ({"xapi": XapiState(has_vif=True)}, None, False),
        ({"xapi": XapiState(has_vif=True)}, listing(TWO), False),
        ({"xapi": XapiState(has_vm=True)}, None, False),
        ({"xapi": XapiState(has_vm=True)}, listing(TWO), True),
        ({"plugged_at": NOW - HOUR}, None, True),
        ({"plugged_at": NOW - HOUR + 1}, None, False),
        ({"plugged_at": NOW - HOUR}, listing(TWO, saved_at=NOW - 1), False),
    ],
)
def test_one_port(facts, valid, is_orphan):
    found = orphans_of(host(Nic(wiring(1), **facts)), valid, HOUR, NOW)
    assert found == [ONE] * is_orphan


@pytest.mark.parametrize(
    ("fields", "valid", "found"),
    [
        ({"unused_networks": {ONE: 1}}, None, [ONE]),
        ({"unused_networks": {ONE: NOW}}, None, []),
        ({"unused_networks": {ONE: 1}}, listing(ONE), []),
        ({"unused_networks": {ONE: 1}, "unreadable": {ONE: None}}, None, []),
    ],
)
def test_a_network_that_has_no_wiring_here(fields, valid, found):
    assert orphans_of(host(**fields), valid, HOUR, NOW) == found


@pytest.mark.parametrize(
    "snapshot",
    [
        host(Nic(wiring(1), devices=RUNNING), Nic(wiring(2), devices=RUNNING)),
        host(
            Nic(wiring(1), xapi=XapiState(runs_here=True), plugged_at=NOW + 1)
        ),
        host(
            strays=[
                Stray(
                    layout=Layout.DIRECT,
                    devices=["vif1.0"],
                    bridge="br-int",
                    port_ids={ONE},
                )
            ]
        ),
    ],
)
def test_a_list_that_lacks_a_running_guests_port_is_refused(snapshot):
    with pytest.raises(exceptions.UsageError, match=f"such as {ONE}"):
        orphans_of(snapshot, listing(TWO), HOUR, NOW)


def test_a_guest_that_is_newer_than_the_list_says_nothing_of_it():
    snapshot = host(Nic(wiring(1), devices=RUNNING, plugged_at=NOW + 2))
    assert orphans_of(snapshot, listing(TWO), HOUR, NOW) == []


@dataclasses.dataclass
class LaterHost:
    """The one port that a host has by the time that gc comes to it."""

    nic: Nic | None
    has_new_vif: bool = False

    def unplug(self, target, only_if):
        has_vif = target.reason is backend.Reason.ORPHAN and self.has_new_vif
        if has_vif or (self.nic and not only_if(self.nic)):
            raise backend.InUseError
        if target.port_id == ONE:
            self.nic = None


@pytest.mark.parametrize(
    ("later", "result"),
    [
        (LaterHost(Nic(wiring(1))), "removed"),
        (LaterHost(None), "removed"),
        (LaterHost(Nic(wiring(1), devices=RUNNING)), "skipped"),
        (LaterHost(Nic(wiring(1), plugged_at=NOW)), "skipped"),
        (LaterHost(Nic(wiring(1, mtu=9000))), "skipped"),
        (LaterHost(Nic(wiring(1)), has_new_vif=True), "skipped"),
    ],
)
def test_an_orphan_is_judged_again_at_its_turn(later, result):
    snapshot = host(Nic(wiring(1)), has_ovs=True)
    (outcome,) = gc.remove(later, snapshot, gc.Policy(None, HOUR, NOW))
    is_removed = result == "removed"
    why = "no VM in XAPI" if is_removed else "it has come into use"
    assert outcome == (ONE, result, why)
    assert (later.nic is None) == is_removed


def test_an_unused_network_that_has_since_been_plugged_stays():
    snapshot = host(unused_networks={ONE: 1}, has_ovs=True)
    later = LaterHost(Nic(wiring(1)))
    (outcome,) = gc.remove(later, snapshot, gc.Policy(None, HOUR, NOW))
    assert outcome.result == "skipped"
    assert later.nic


def nics(number):
    return st.builds(
        Nic,
        st.just(wiring(number)),
        devices=st.sampled_from([[], RUNNING]),
        xapi=st.builds(XapiState, has_vif=st.booleans(), has_vm=st.booleans()),
        plugged_at=st.integers(0, NOW),
    )


@given(
    st.tuples(*map(nics, range(1, 5))),
    st.sets(st.sampled_from([wiring(n).port_id for n in range(1, 6)])),
    st.integers(0, NOW),
)
def test_nothing_in_use_listed_or_young_is_an_orphan(found, listed, min_age):
    snapshot = host(*found)
    assume({n.wiring.port_id for n in found if n.devices} <= listed)
    orphans = orphans_of(snapshot, listing(*listed), min_age, NOW)
    for nic in map(snapshot.nics.get, orphans):
        assert not (
            nic.devices or nic.xapi.has_vif or nic.wiring.port_id in listed
        )
        assert NOW - nic.plugged_at >= min_age
    longer = listing(*listed, ONE)
    assert set(orphans_of(snapshot, longer, min_age + 1, NOW)) <= set(orphans)

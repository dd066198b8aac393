# SPDX-License-Identifier: Apache-2.0
"""What an operator's word means."""

import dataclasses

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.snapshot import GuestDevice, HostSnapshot, Nic
from os_vif_xenbridge.ports import lookup
from tests.unit.ovs.hosts import wiring


def nic(start, guest, name, device=None, renamed=None):
    port_id = start.ljust(8, "0") + "-0000-4000-8000-000000000000"
    wired = dataclasses.replace(
        wiring(guest), port_id=port_id, iface_id=port_id, instance_name=name
    )
    found = GuestDevice(device, 1500, wired.instance_id, renamed or name)
    return Nic(wired, devices=[found] if device else [])


NICS = [
    nic("db1", 1, "web", "vif7.0"),
    nic("e2", 1, "web", "vif7.1"),
    nic("a3", 2, "db"),
    nic("c4", 3, "old", "vif12.0", renamed="new"),
    nic("125", 4, "vif7.1"),
    nic("beef", 5, "beef"),
]
HOST = HostSnapshot(nics={each.wiring.port_id: each for each in NICS})


@pytest.mark.parametrize(
    ("word", "starts"),
    [
        ("web", ["db", "e2"]),
        ("7", ["db", "e2"]),
        (NICS[0].wiring.instance_id.upper(), ["db", "e2"]),
        ("DB1", ["db"]),
        ("vif7.0", ["db"]),
        ("xbre2000000-00", ["e2"]),
        ("new", ["c4"]),
        ("beef", ["be"]),
    ],
)
def test_a_word_with_one_meaning(word, starts):
    assert [port_id[:2] for port_id in lookup.ports(HOST, word)] == starts


@pytest.mark.parametrize(
    ("word", "starts"),
    [("db", ["a3", "db1"]), ("12", ["c4", "125"]), ("vif7.1", ["125", "e2"])],
)
def test_a_word_with_two_meanings_is_refused_with_both(word, starts):
    with pytest.raises(exceptions.UsageError) as refusal:
        lookup.ports(HOST, word)
    assert all(f"port {start}0" in str(refusal.value) for start in starts)


@pytest.mark.parametrize("word", ["old", "", "Web", "br-int", "8"])
def test_a_word_with_no_meaning(word):
    with pytest.raises(exceptions.UsageError, match="no guest or port"):
        lookup.ports(HOST, word)

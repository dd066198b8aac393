# SPDX-License-Identifier: Apache-2.0
"""A guest with PV drivers: snapshot, rescue and shelve, in this order."""

from tests.cloud import compute
from tests.cloud.checks import assert_boots_again, assert_networked
from tests.cloud.controller import openstack


def test_snapshot_of_a_running_guest_boots(pv):
    before = pv.boot_id()
    pv.store("early")
    pv.do("image", "create", "--wait", "--name=running")
    assert pv.boot_id() == before
    pv.store("late")
    assert_boots_again(pv, lambda: pv.do("rebuild", "--image=running"))
    assert pv.stored() == "early"


def test_rescue(pv):
    disks = "ls /sys/block | grep xvd | xargs"
    assert_boots_again(pv, lambda: pv.do("rescue", status="RESCUE"))
    assert pv.run(disks) == "xvda xvdb"
    assert_boots_again(pv, lambda: pv.do("unrescue"))
    assert pv.run(disks) == "xvda"


def test_shelve_takes_a_snapshot_that_boots(dom0, pv, empty_host):
    pv.store("kept")
    openstack("server", "shelve", pv.id)
    compute.await_slowly(
        lambda: pv.settle()["status"] == "SHELVED_OFFLOADED", "the offload"
    )
    assert dom0.holdings() == empty_host

    pv.do("unshelve")
    assert_networked(pv)
    assert pv.stored() == "kept"

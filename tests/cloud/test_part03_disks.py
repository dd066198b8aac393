# SPDX-License-Identifier: Apache-2.0
"""A guest with PV drivers, its disk and its memory, in this order."""

import pytest

from tests.cloud import compute, tenants
from tests.cloud.checks import assert_boots_again, assert_networked
from tests.cloud.controller import openstack


@pytest.fixture(scope="module")
def pv(boot):
    return boot("pv")


def test_suspend_and_resume_with_a_hot_plugged_nic(networks, pv):
    port = tenants.Port(networks.blue, "open")
    openstack("server", "add", "port", pv.id, port.id)
    pv.ports.append(port)
    pv.await_network()
    before = pv.boot_id()
    pv.do("suspend", status="SUSPENDED")
    assert not pv.ports[0].answers()
    pv.do("resume")
    assert_networked(pv)
    assert pv.boot_id() == before
    openstack("server", "remove", "port", pv.id, pv.ports.pop().id)
    port.await_status("DOWN")


def test_snapshot_of_a_running_guest_boots(pv):
    before = pv.boot_id()
    pv.store("early")
    pv.do("image", "create", "--wait", "--name=running")
    assert pv.boot_id() == before
    pv.store("late")
    assert_boots_again(pv, lambda: pv.do("rebuild", "--image=running"))
    assert pv.stored() == "early"


def test_stop_and_start(pv):
    def stop_and_start():
        pv.do("stop", status="SHUTOFF")
        assert "shutting down" in openstack("console", "log", "show", pv.id)
        assert not pv.ports[0].answers()
        pv.do("start")

    assert_boots_again(pv, stop_and_start)


def test_hard_reboot_after_libvirt_guests_has_saved_it(dom0, pv):
    def save_and_reboot():
        dom0.virsh("managedsave", pv.id)
        pv.do("reboot", "--hard")

    assert_boots_again(pv, save_and_reboot)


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

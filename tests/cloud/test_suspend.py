# SPDX-License-Identifier: Apache-2.0
"""A guest with PV drivers is suspended, stopped and saved, in this order."""

from tests.cloud import tenants
from tests.cloud.checks import assert_boots_again, assert_networked
from tests.cloud.controller import openstack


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

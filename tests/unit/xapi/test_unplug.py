# SPDX-License-Identifier: Apache-2.0
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import ports


def assert_gone(xapi, member):
    assert (xapi.vifs, xapi.networks) == ({}, {})
    assert (member.dom0.bridges, member.dom0.plugged) == (set(), {})


@pytest.mark.parametrize("events", ["", "suspend", "shut_down destroy_vm"])
def test_unplug_leaves_nothing(xapi, here, running, port, events, quiet):
    for event in events.split():
        getattr(xapi, event)(running)
    here.unplug(port)
    assert_gone(xapi, here)
    with xapi.unchanged():
        here.unplug(port)


def test_the_vif_goes_first_and_the_network_last(xapi, here, running, port):
    was_wired = {}

    def watch(method, carry_out):
        was_wired[method] = port.bridge in here.dom0.bridges
        return carry_out()

    xapi.intercept = watch
    here.unplug(port)
    steps = ("Async.VIF.unplug", "VIF.destroy", "network.destroy")
    assert [was_wired[step] for step in steps] == [True, True, False]


def test_the_port_id_is_enough(xapi, here, running):
    here.unplug(ports.port(vm=99))
    assert_gone(xapi, here)


def test_a_migrations_source_loses_only_its_wiring(
    xapi, here, there, running, port
):
    there.plug(port)
    xapi.migrate(running, there.ref)
    here.unplug(port)
    assert here.dom0.bridges == set()
    assert xapi.is_connected(running, port)


@pytest.mark.parametrize("copy", ["snapshot", "clone"])
def test_a_copy_keeps_its_vif_and_the_network(xapi, here, running, port, copy):
    made = getattr(xapi, copy)(running, "copy")
    here.unplug(port)
    assert (xapi.nics(running), xapi.nics(made)) == ({}, {0: port.bridge})
    assert here.dom0.bridges == set()
    xapi.destroy_vm(made)
    here.unplug(port)
    assert_gone(xapi, here)


def test_another_vm_keeps_its_vif_and_the_network(xapi, here, running, port):
    outsider = xapi.add_vm("outsider")
    xapi.add_vif(outsider, xapi.network_of(port))
    here.unplug(port)
    assert (xapi.nics(running), xapi.nics(outsider)) == ({}, {0: port.bridge})


def test_a_snapshot_taken_during_the_unplug_counts(xapi, here, running, port):
    xapi.before("Async.VIF.unplug", lambda: xapi.snapshot(running, "late"))
    here.unplug(port)
    (snapshot,) = xapi.vms.having(is_a_snapshot=True)
    assert xapi.nics(snapshot) == {0: port.bridge}


def test_a_port_whose_id_begins_alike_removes_nothing(
    xapi, here, there, running, port
):
    xapi.shut_down(running)
    with xapi.unchanged():
        there.unplug(ports.port(port_id=port.id[:-4] + "0000"))


def test_a_later_format_is_left_alone(xapi, here, running, port):
    other_config = xapi.networks[xapi.network_of(port)]["other_config"]
    other_config["xenbridge"] = f"xenbridge/2 port={port.id}"
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="upgrade"),
    ):
        here.unplug(port)


def test_a_guest_cannot_veto_an_unplug(xapi, here, running, port, caplog):
    xapi.guests[running].releases_nics = False
    here.unplug(port)
    assert_gone(xapi, here)
    assert "did not release its NIC" in caplog.text


def test_a_paused_vm_keeps_its_nic_until_it_runs(xapi, here, running, port):
    xapi.pause(running)
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="unpause or stop"),
    ):
        here.unplug(port)
    xapi.unpause(running)
    here.unplug(port)
    assert_gone(xapi, here)


def test_a_guest_without_pv_drivers_must_stop(xapi, here, running, port):
    xapi.guests[running].has_pv_drivers = False
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.ConflictError, match="or stop the VM"),
    ):
        here.unplug(port)
    xapi.shut_down(running)
    here.unplug(port)
    assert_gone(xapi, here)


def test_a_clean_unplug_that_hangs_is_cancelled_before_the_forced_one(
    xapi, here, running, port
):
    xapi.guests[running].answers = False
    earlier_callers = xapi.start_unplug(*xapi.vifs)
    here.configure(timeout=2)
    here.unplug(port)
    assert_gone(xapi, here)
    assert [t["status"] for t in xapi.tasks.values()] == ["cancelled"]
    assert earlier_callers in xapi.tasks


def test_no_forced_unplug_is_left_to_fire_later(xapi, here, running, port):
    xapi.guests[running].answers = False
    xapi.intercept = lambda method, carry_out: (
        None if method == "task.cancel" else carry_out()
    )
    here.configure(timeout=1)
    with pytest.raises(exceptions.TimedOutError, match="did not cancel"):
        here.unplug(port)
    assert "VIF.unplug_force" not in xapi.calls
    assert xapi.is_connected(running, port)

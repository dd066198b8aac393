# SPDX-License-Identifier: Apache-2.0
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import ports
from tests.support.xapi.database import Refusal
from tests.support.xapi.fake import PASSWORD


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
    xapi.shut_down(running)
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


def test_an_unplug_waits_for_a_shutdown(xapi, here, running, port):
    xapi.hold(xapi.shutting_down(running), calls=12)
    here.unplug(port)
    assert_gone(xapi, here)


@pytest.fixture
def stuck(xapi, here, running):
    """Return the VIF of a guest that ignores requests to release it."""
    xapi.guests[running].answers = False
    xapi.users["nova"] = PASSWORD, "vm-admin"
    here.configure(timeout=1.5, xenapi_username="nova")
    (vif,) = xapi.vifs
    return vif


@pytest.mark.parametrize("earlier_requests", [0, 2])
def test_a_clean_unplug_that_hangs_is_cancelled_and_leaves_no_task(
    xapi, here, stuck, port, earlier_requests
):
    for _ in range(earlier_requests):
        xapi.session("nova").xenapi.Async.VIF.unplug(stuck)
    here.configure(timeout=5, xenapi_username="nova")
    here.unplug(port)
    assert_gone(xapi, here)
    assert xapi.tasks == {}


@pytest.mark.parametrize("owner", ["root", "nova, logged out"])
def test_a_task_that_we_may_not_cancel_is_named_and_gets_no_queue(
    xapi, here, running, stuck, port, owner
):
    other = xapi.session(owner.partition(",")[0]).xenapi
    task = other.Async.VIF.unplug(stuck)
    if owner != "root":
        other.session.logout()
    remedy = f"xe task-cancel uuid={xapi.tasks[task]['uuid']}"
    here.configure(timeout=0.5, xenapi_username="nova")
    for _ in range(2):
        with pytest.raises(exceptions.ConflictError, match=remedy):
            here.unplug(port)
    assert list(xapi.tasks) == [task]
    assert xapi.is_connected(running, port)

    xapi.session().xenapi.task.cancel(task)
    here.configure(timeout=3, xenapi_username="nova")
    here.unplug(port)
    assert_gone(xapi, here)


def test_a_request_that_has_queued_behind_such_a_task_is_withdrawn(
    xapi, here, stuck, port
):
    root = xapi.session().xenapi
    xapi.before("Async.VIF.unplug", lambda: root.Async.VIF.unplug(stuck))
    with pytest.raises(exceptions.ConflictError, match="task-cancel"):
        here.unplug(port)
    for _ in range(3):
        root.task.get_all()
    xapi.collect_tasks()
    assert [task["session"] for task in xapi.tasks.values()] == [
        *xapi.sessions.having(user="root", originator="test")
    ]


def test_a_failure_while_waiting_leaves_no_task(xapi, here, stuck, port):
    def refuse():
        raise Refusal("HOST_OFFLINE", here.ref)

    xapi.before("task.get_record", refuse)
    with pytest.raises(exceptions.UnavailableError, match="HOST_OFFLINE"):
        here.unplug(port)
    xapi.session().xenapi.task.get_all()
    xapi.collect_tasks()
    assert xapi.tasks == {}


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

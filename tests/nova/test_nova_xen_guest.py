# SPDX-License-Identifier: Apache-2.0
"""What a Xen guest does by itself: reboot, and write to its console."""

import contextlib
import os
import subprocess
import sys
import threading
import time

from nova import context
from nova.tests.fixtures import libvirt as fakelibvirt
from nova.virt import event
import pytest

from os_vif_xenbridge.nova.xen import console, guards
from os_vif_xenbridge.testing import commands
from tests.nova import xen

MIB = 2**20
NOBODY = 65534

# Like QEMU, it does not append, and never opens the file again.
WRITER = """
import sys, time
with open(sys.argv[1], "wb", buffering=0) as log:
    for number in range(400):
        log.write(b"%099d\\n" % number * 1000)
        time.sleep(0.01)
    log.write(b"the end")
"""


class TestRebootFromInside(xen.OnXen):
    def setUp(self):
        super().setUp()
        self.start(xen.XEN)
        self.server = self.create()
        self.manager = self.computes[self.alpha.name].manager

    @contextlib.contextmanager
    def rebooting(self, *, within_a_job):
        """Have libvirt call the guest shut off for two seconds."""
        domain = self.domain(self.server)
        restart = threading.Timer(
            2, setattr, (domain, "_state", fakelibvirt.VIR_DOMAIN_RUNNING)
        )
        if within_a_job:
            domain.memoryStats = restart.join
        domain._state = fakelibvirt.VIR_DOMAIN_SHUTOFF
        restart.start()
        yield
        restart.join()

    def sync(self):
        admin = context.get_admin_context()
        (instance,) = self.manager._get_instances_on_driver(admin)
        self.manager._query_driver_power_state_and_sync(admin, instance)

    def assert_runs_on(self):
        shown = self.api.get_server(self.server["id"])
        assert (shown["status"], shown["OS-EXT-STS:power_state"]) == (
            "ACTIVE",
            1,
        )
        actions = self.api.get_instance_actions(self.server["id"])
        assert [action["action"] for action in actions] == ["create"]
        self.delete(self.server)

    def test_power_sync_waits_for_libvirt_however_slow_the_restart(self):
        self.patch_in(f"{guards.__name__}._GRACE", 0)
        with self.rebooting(within_a_job=True):
            self.sync()
        self.assert_runs_on()

    def test_power_sync_waits_even_if_libvirt_does_not(self):
        with self.rebooting(within_a_job=False):
            self.sync()
        self.assert_runs_on()

    def test_late_event_of_an_earlier_reboot(self):
        stopped = event.LifecycleEvent(
            self.server["id"], event.EVENT_LIFECYCLE_STOPPED
        )
        with self.rebooting(within_a_job=True):
            self.manager.handle_lifecycle_event(stopped)
        self.assert_runs_on()

    def test_restart_that_outlasts_libvirts_patience(self):
        def time_out():
            raise fakelibvirt.make_libvirtError(
                fakelibvirt.libvirtError,
                "cannot acquire state change lock",
                error_code=fakelibvirt.VIR_ERR_OPERATION_TIMEOUT,
            )

        self.domain(self.server).memoryStats = time_out
        with (
            self.rebooting(within_a_job=False),
            # The periodic task logs this, and tries again at its next turn.
            pytest.raises(Exception, match="still busy"),
        ):
            self.sync()
        del self.domain(self.server).memoryStats
        self.assert_runs_on()

    def test_guest_that_has_powered_off_is_stopped(self):
        self.patch_in(f"{guards.__name__}._GRACE", 1)
        self.domain(self.server).shutdown()
        self.sync()
        self._wait_for_state_change(self.server, "SHUTOFF")
        self.delete(self.server)


def space(path):
    return path.stat().st_blocks * 512


def flood(log):
    """Write 40 MB at about 10 MB/s, and return the most space it took."""
    most = 0
    with subprocess.Popen([sys.executable, "-c", WRITER, log]) as writer:
        while writer.poll() is None:
            time.sleep(0.01)
            most = max(most, space(log))
    return most


def assert_bounded(log):
    assert flood(log) < 20 * MIB
    commands.wait_until(lambda: space(log) <= 2 * MIB, "the log to shrink")
    assert log.read_bytes().endswith(b"%099d\n" % 399 * 1000 + b"the end")


class TestConsoleLog(xen.OnXen):
    def setUp(self):
        super().setUp()
        self.start(xen.XEN)
        self.server = self.create()
        self.log = xen.directory_of(self.server["id"]) / "console.log"
        self.log.touch()

    def test_is_bounded_and_keeps_the_newest_output(self):
        assert_bounded(self.log)
        driver = self.computes[self.alpha.name].driver
        shown = driver._get_console_output_file(None, str(self.log))
        assert shown.endswith(b"399\nthe end")
        assert b"\0" not in shown
        self.delete(self.server)

    def test_is_bounded_after_a_restart_of_nova_compute(self):
        self.start(xen.XEN)
        assert_bounded(self.log)
        self.delete(self.server)


@pytest.fixture
def trimmer():
    trimmer = console.Trimmer()
    trimmer.start()
    yield trimmer
    trimmer.stop()


def test_log_is_bounded_where_no_hole_can_be_punched(
    trimmer, tmp_path, monkeypatch
):
    monkeypatch.setattr(console, "_punch_hole", lambda *args: False)
    log = tmp_path / "console.log"
    log.write_bytes(b"old\n" * MIB + b"new")
    trimmer.watch(str(log))
    commands.wait_until(lambda: 0 < space(log) <= 2 * MIB, "the log to shrink")
    assert log.read_bytes().endswith(b"old\n" * 100_000 + b"new")


def test_log_that_cannot_be_trimmed_does_not_stop_the_others(
    trimmer, tmp_path
):
    loop, log = tmp_path / "loop", tmp_path / "console.log"
    loop.symlink_to(loop)
    log.touch()
    for path in (loop, log):
        trimmer.watch(str(path))
    assert_bounded(log)


def test_log_that_qemu_made_as_root_is_bounded(tmp_path, monkeypatch):
    log = tmp_path / "console.log"
    log.write_bytes(b"old\n" * MIB)
    log.chmod(0o600)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)

    def as_novas_helper(path, uid):
        os.seteuid(0)
        os.chown(path, uid, -1)
        os.seteuid(NOBODY)

    monkeypatch.setattr(console.privileged_path, "chown", as_novas_helper)
    os.seteuid(NOBODY)
    try:
        console._trim(log.name)
    finally:
        os.seteuid(0)
    assert space(log) <= 2 * MIB

# SPDX-License-Identifier: Apache-2.0
"""A Xen guest that reboots by itself."""

import contextlib
import threading

from nova import context
from nova.tests.fixtures import libvirt as fakelibvirt
from nova.virt import event
import pytest

from os_vif_xenbridge.nova.xen import guards
from tests.nova import xen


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

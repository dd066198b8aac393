# SPDX-License-Identifier: Apache-2.0
"""Resize, migration, evacuation, suspend and snapshots on Xen.

The cloud suite runs the plain paths on two real Xen hosts.
"""

import json
import pathlib
from unittest import mock

from nova.tests.fixtures import libvirt as fakelibvirt
import pytest

from os_vif_xenbridge.nova.xen import host, live_migration, moves
from os_vif_xenbridge.testing import commands
from tests.nova import cloud, libxl, xen, xen_guest

OTHER_HYPERVISOR = "between Xen and another hypervisor"
NOVAS = "nova.virt.libvirt.LibvirtDriver"


class TwoHosts(xen_guest.WithAGuest):
    other_driver = xen.XEN

    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=False)
        self.start(self.other_driver, self.beta)
        self.connection(self.alpha).migrates_to = self.connection(self.beta)
        self.live = {"host": self.beta.name, "block_migration": "auto"}

    def domains_on(self, hypervisor):
        return list(self.connection(hypervisor)._vms)

    def assert_is_only_on(self, here, there):
        self.bind(self.port, here)
        self.assert_works(self.port, here, interim=True)
        (domain,) = self.connection(here)._vms.values()
        assert domain.info()[0] == fakelibvirt.VIR_DOMAIN_RUNNING
        assert self.instance().host == here.name
        commands.wait_until(lambda: not self.domains_on(there), "a clean-up")
        self.assert_nothing_left_on(there)

    def force_down(self, is_down):
        (service,) = self.api.get_services("nova-compute", self.alpha.name)
        self.api.put_service_force_down(service["id"], is_down)


class TestColdMoves(TwoHosts):
    properties = (("hw_disk_bus", "xen"),)

    def setUp(self):
        super().setUp()
        self.patch_in(f"{NOVAS}._is_path_shared_with", lambda *args: True)
        self.patch_in(f"{NOVAS}._get_instance_disk_info", lambda *args: [])

    def test_resize_and_revert_then_migrate_and_confirm(self):
        body = {"flavorRef": "2"}
        self.act(self.server, "resize", body, status="VERIFY_RESIZE")
        self.act(self.server, "revertResize")
        self.assert_is_only_on(self.alpha, self.beta)
        self.act(self.server, "migrate", status="VERIFY_RESIZE")
        # The services share their options, and the source reads this one.
        self.flags(host=self.alpha.name)
        self.act(self.server, "confirmResize")
        self.assert_is_only_on(self.beta, self.alpha)

    def test_flavor_that_xen_cannot_give(self):
        flavor = self._create_flavor(extra_spec={"quota:cpu_shares": "2"})
        self.assert_runs_on("resize", {"flavorRef": flavor}, "cpu_shares")

    def test_evacuation_and_the_return_of_the_old_host(self):
        self.force_down(True)
        self.act(self.server, "evacuate", {})
        self._wait_for_migration_status(self.server, ["done"])
        self.start(xen.XEN)
        self.assert_is_only_on(self.beta, self.alpha)


class TestLiveMigration(TwoHosts):
    def setUp(self):
        super().setUp()
        self.guest = self.domain(self.server)

    def test_the_source_unpauses_the_guest_once_its_own_is_gone(self):
        there = self.connection(self.beta)
        host.XenHost._connect.return_value = mock.Mock(wraps=there)
        host.XenHost._connect.return_value.close = mock.Mock()
        self.patch_in(f"{host.__name__}.XenHost.unpause", mock.Mock())
        self.flags(live_migration_scheme="ssh", group="libvirt")
        self.live_migrate(self.server, self.alpha, self.beta)
        self.assert_is_only_on(self.beta, self.alpha)
        ((uri, flags),) = self.guest.migrations
        assert uri == "xen+ssh://beta/system"
        assert flags & fakelibvirt.VIR_MIGRATE_TUNNELLED

    def test_the_destination_does_if_only_libvirtd_can_reach_it(self):
        host.XenHost._connect.side_effect = libxl.error("no key")
        self.live_migrate(self.server, self.alpha, self.beta)
        self.assert_is_only_on(self.beta, self.alpha)

    def migrate_and_fail(self, failure):
        self.guest.failure = failure
        self.request("os-migrateLive", self.live)
        self.assert_owner_reads(self.server, "The live migration failed")
        self.settle()

    def test_failures_leave_one_running_guest(self):
        before = self.belongings(), self.state()
        for failure in ("refused", "reply lost"):
            self.migrate_and_fail(failure)
            self.assert_is_only_on(self.alpha, self.beta)
            assert (self.belongings(), self.state()) == before
        assert self.guest.state_of_copy == fakelibvirt.VIR_DOMAIN_PAUSED

        # Neutron's agent would leave a port with a second binding DOWN.
        cast = "ComputeAPI.rollback_live_migration_at_destination"
        self.patch_in(f"nova.compute.rpcapi.{cast}", mock.Mock())
        self.migrate_and_fail("refused")
        bindings = self.neutron._port_bindings[self.port["id"]]
        assert list(bindings) == [self.alpha.name]
        self.connection(self.beta)._vms.clear()
        self.computes[self.beta.name].driver.unplug_vifs(
            self.instance(), self.instance().get_network_info()
        )

    def test_a_failure_that_libvirt_cannot_explain_is_no_success(self):
        self.patch_in(f"{moves.__name__}._SECONDS_FOR_LIBVIRT", 0.5)
        lookup = mock.patch.object(
            self.connection(self.alpha),
            "lookupByUUIDString",
            side_effect=libxl.error("libvirtd has gone"),
        )

        def fail(*args, **kwargs):
            lookup.start()
            raise libxl.error("libvirtd has gone")

        self.guest.migrateToURI3 = fail
        self.request("os-migrateLive", self.live)
        self._wait_for_migration_status(self.server, ["error"])
        lookup.stop()
        self.assert_owner_reads(self.server, "which host has the guest")
        assert self.instance().host == self.alpha.name
        assert len(self.domains_on(self.alpha)) == 1
        self.computes[self.beta.name].driver.unplug_vifs(
            self.instance(), self.instance().get_network_info()
        )

    def test_a_guest_that_libvirt_left_stopped_is_in_error(self):
        self.patch_in(f"{live_migration.__name__}._SECONDS_TO_RUN", 0.5)
        self.migrate_and_fail("not resumed")
        self.assert_owner_reads(self.server, "do a hard reboot")
        assert self.instance().vm_state == "error"
        self.hard_reboot(self.server)
        self.assert_is_only_on(self.alpha, self.beta)

    def test_abort_during_the_copy_is_refused_and_the_move_ends_well(self):
        copy = self.guest.migrateToURI3

        def abort_first(*args, **kwargs):
            (migration,) = self.api.get_migrations()
            self.api.delete_migration(self.server["id"], migration["id"])
            self.assert_owner_reads(self.server, "cannot abort")
            copy(*args, **kwargs)

        self.guest.migrateToURI3 = abort_first
        self.live_migrate(self.server, self.alpha, self.beta)
        self.assert_is_only_on(self.beta, self.alpha)

    def test_abort_before_the_copy_leaves_the_guest_here(self):
        driver = self.computes[self.beta.name].driver
        source = self.computes[self.alpha.name].manager
        prepare = driver.pre_live_migration

        def abort_meanwhile(*args):
            (migration,) = self.api.get_migrations()
            self.api.delete_migration(self.server["id"], migration["id"])
            commands.wait_until(
                lambda: not source._waiting_live_migrations, "the abort"
            )
            return prepare(*args)

        driver.pre_live_migration = abort_meanwhile
        self.request("os-migrateLive", self.live)
        self._wait_for_migration_status(self.server, ["cancelled"])
        self.assert_is_only_on(self.alpha, self.beta)

    def test_what_xen_cannot_move_is_refused(self):
        with mock.patch(
            f"{NOVAS}._check_shared_storage_test_file", return_value=False
        ):
            self.assert_runs_on("os-migrateLive", self.live, "both hosts")
        self.act(self.server, "pause", status="PAUSED")
        self.assert_harmless("os-migrateLive", self.live, "a paused")


@pytest.mark.parametrize(
    ("vendor", "features", "words"),
    [
        ("AMD", ["sse", "avx", "sha"], ""),
        ("AMD", ["sse"], "The destination's CPU lacks avx"),
        (
            "Intel",
            ["sse", "avx"],
            "The destination's CPU is of another vendor",
        ),
    ],
)
def test_the_destinations_cpu_must_have_every_flag(vendor, features, words):
    source = json.dumps({"vendor": "AMD", "features": ["avx", "sse"]})
    destination = json.dumps({"vendor": vendor, "features": features})
    assert live_migration.cpu_obstacle(source, destination) == words


class TestBesideKvm(TwoHosts):
    other_driver = cloud.ON

    def test_the_scheduler_offers_no_kvm_host(self):
        before = self.everything()
        self.request("migrate", None)
        self.settle()
        assert self.everything() == before
        assert not self.instance().migration_context
        self.force_down(True)
        self.request("evacuate", {})
        self._wait_for_migration_status(self.server, ["error"])
        assert self.domains_on(self.beta) == []

    def test_without_its_filter_the_source_refuses(self):
        self.patch_in(
            "nova.scheduler.filters.image_props_filter."
            "ImagePropertiesFilter.host_passes",
            lambda *args: True,
        )
        self.assert_runs_on("migrate", None, OTHER_HYPERVISOR)


class TestArrivalFromKvm(TwoHosts):
    first_driver = cloud.ON

    def test_cold_migration_and_evacuation(self):
        self.assert_runs_on("migrate", None, OTHER_HYPERVISOR)
        self.force_down(True)
        self.assert_harmless("evacuate", {}, OTHER_HYPERVISOR)


class TestSuspend(xen_guest.WithAGuest):
    def test_resume_and_a_hard_reboot_of_a_saved_guest(self):
        self.act(self.server, "suspend", status="SUSPENDED")
        self.act(self.server, "resume")
        self.assert_works(self.port, interim=True)
        # As libvirt-guests does when the host shuts down.
        self.domain(self.server).managedSave(0)
        self.hard_reboot(self.server)
        assert not self.domain(self.server).hasManagedSaveImage(0)

    def test_only_a_detach_that_renumbers_devices_prevents_it(self):
        def each(change, *ports):
            for port in ports:
                # Nova's helper would take an earlier notification for this.
                self.notifier.reset()
                change(self.server, port["id"])

        second, third = self.make_port(), self.make_port()
        each(self._attach_interface, second, third)
        each(self._detach_interface, third)
        self.act(self.server, "suspend", status="SUSPENDED")
        self.act(self.server, "resume")

        each(self._attach_interface, third)
        each(self._detach_interface, second, third)
        self.assert_runs_on("suspend", None, "after a port was detached")
        self.hard_reboot(self.server)
        self.act(self.server, "suspend", status="SUSPENDED")


class TestSnapshot(xen_guest.WithAGuest):
    def state_of_guest(self):
        return self.domain(self.server).info()[0]

    def test_the_guest_is_paused_only_for_the_copy(self):
        seen = []

        def convert(source, source_format, out, wanted):
            seen.append(
                (pathlib.Path(source).read_text(), self.state_of_guest())
            )
            pathlib.Path(out).touch()

        self.patch_in("nova.virt.libvirt.utils.extract_snapshot", convert)
        domain = self.domain(self.server)
        pause = domain.suspend
        disk = xen.directory_of(self.server["id"]) / "disk"
        domain.suspend = lambda: (disk.write_text("last write"), pause())
        self.request("createImage", {"name": "running"})
        commands.wait_until(lambda: seen, "the snapshot")
        self.settle()
        assert seen == [("last write", fakelibvirt.VIR_DOMAIN_RUNNING)]

    def test_nova_compute_unpauses_a_guest_whose_copy_it_broke_off(self):
        instance = self.instance()
        instance.task_state = "image_pending_upload"
        instance.save()
        self.domain(self.server).suspend()
        self.start(xen.XEN)
        assert self.state_of_guest() == fakelibvirt.VIR_DOMAIN_RUNNING

    def test_a_guest_that_must_be_quiesced_is_refused(self):
        instance = self.instance()
        instance.system_metadata["image_os_require_quiesce"] = "yes"
        instance.save()
        images = set(self.glance.images)
        self.assert_runs_on("createImage", {"name": "x"}, "cannot quiesce")
        assert set(self.glance.images) == images

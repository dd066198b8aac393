# SPDX-License-Identifier: Apache-2.0
"""Nova 34, with OVS and hybrid VIFs."""

import pathlib
import tempfile

import pytest

from os_vif_xenbridge.testing import commands, loading
from tests.nova import cloud, scenarios


class TestOVS(
    scenarios.Lifecycle,
    scenarios.Switching,
    scenarios.LiveMigration,
    scenarios.SampleXml,
    cloud.Cloud,
):
    """Also what does not depend on the kind of VIF."""

    kind = "ovs"

    def test_suspended_guest_resumes_on_the_wiring_that_it_had(self):
        self.start(cloud.STOCK)
        server, port = self.boot()
        self.act(server, "suspend", status="SUSPENDED")
        self.start(cloud.ON)
        self.act(server, "resume")
        self.assert_works(port, interim=False)
        self.delete(server)

    def test_drained_host_goes_back_to_novas_own_driver(self):
        self.start(cloud.ON)
        server, port = self.boot()
        self.start(cloud.DRAINING)
        self.hard_reboot(server)
        self.bind(port)
        self.start(cloud.STOCK)
        self.assert_works(port, interim=False)
        self.delete(server)

    def test_live_migration_takes_the_wiring_of_the_destination(self):
        self.start(cloud.DRAINING)
        self.start(cloud.ON, self.beta)
        server, port = self.boot()
        self.assert_works(port, interim=False)
        self.move(server, port, self.alpha, self.beta, interim=True)
        self.move(server, port, self.beta, self.alpha, interim=False)
        self.delete(server)

    def test_failed_live_migration_leaves_both_hosts_as_they_were(self):
        self.patch_in(
            "nova.virt.libvirt.LibvirtDriver._check_shared_storage_test_file",
            lambda *args: False,
        )
        self.start(cloud.ON)
        self.start(cloud.ON, self.beta)
        server, port = self.boot()
        before = self.state()
        self.live_migrate(server, self.alpha, self.beta, succeeds=False)
        assert self.api.get_migrations()[0]["status"] == "failed"
        assert self.state() == before
        self.assert_works(port, interim=True)
        self.delete(server)

    def test_wiring_left_by_a_failed_migration_serves_the_next(self):
        """On shared storage nova tells the destination of no failure."""
        self.start(cloud.ON)
        self.start(cloud.ON, self.beta)
        server, port = self.boot()
        self.live_migrate(server, self.alpha, self.beta, succeeds=False)
        assert len(self.beta.ovs.carriers(port["id"])) == 1
        self.move(server, port, self.alpha, self.beta, interim=True)
        self.delete(server)

    def test_adopted_guest_stays_behind_its_interim_bridge(self):
        self.start(cloud.STOCK)
        server, port = self.boot()
        self.xenbridge("adopt")
        self.bind(port)
        uplinks = self.alpha.ovs.carriers(port["id"])

        self.start(cloud.ON)
        self.assert_reachable(port)
        self.act(server, "suspend", status="SUSPENDED")
        self.act(server, "resume")
        self.assert_reachable(port)
        assert self.alpha.ovs.carriers(port["id"]) == uplinks

        self.hard_reboot(server)
        self.bind(port)
        self.assert_works(port, interim=True)
        self.delete(server)

    def test_command_removes_what_novas_own_driver_cannot(self):
        self.start(cloud.ON)
        server, port = self.boot()
        self.start(cloud.STOCK)
        self._delete_server(server)
        assert self.xenbridge("list", "-fvalue", "-cport") == port["id"]
        self.xenbridge("unplug", port["id"])
        self.assert_nothing_left_on()

    def xenbridge(self, *arguments):
        with tempfile.NamedTemporaryFile() as file:
            path = loading.write_config(
                pathlib.Path(file.name),
                ovsdb_connection=self.alpha.ovs.connection,
            )
            return commands.run("xenbridge", "--config-file", path, *arguments)


class TestHybrid(scenarios.Lifecycle, cloud.Cloud):
    kind = "hybrid"


@pytest.mark.soak
class TestHybridMoves(
    scenarios.Switching, scenarios.LiveMigration, cloud.Cloud
):
    kind = "hybrid"

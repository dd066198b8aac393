# SPDX-License-Identifier: Apache-2.0
"""What must hold for every kind of VIF. Mixed into a `cloud.Cloud`."""

import pathlib

from lxml import etree

from tests.nova import cloud


class Lifecycle:
    def test_boot_hard_reboot_rebuild_and_delete(self):
        self.start(cloud.ON)
        server, port = self.boot()
        self.assert_works(port, interim=True)

        self.hard_reboot(server)
        self.bind(port)
        self.assert_works(port, interim=True)

        self.act(server, "rebuild", {"imageRef": server["image"]["id"]})
        self.bind(port)
        self.assert_works(port, interim=True)
        self.delete(server)

    def test_attach_and_detach(self):
        self.start(cloud.ON)
        server, first = self.boot()
        with_one_nic = self.state()

        second = self.make_port()
        self._attach_interface(server, second["id"])
        self.bind(second)
        self.assert_works(second, interim=True)

        self._detach_interface(server, second["id"])
        assert self.macs_of(server) == [first["mac_address"]]
        assert self.state() == with_one_nic
        self.assert_works(first, interim=True)
        self.delete(server)

    def test_restart_of_nova_compute_changes_nothing(self):
        self.start(cloud.ON)
        server, port = self.boot()
        self.restart_changing_nothing(cloud.ON)
        self.assert_works(port, interim=True)
        self.delete(server)


class Switching:
    def test_on_leaves_guests_alone_until_their_hard_reboot(self):
        self._switch(cloud.STOCK, cloud.ON)

    def test_draining_leaves_guests_alone_until_their_hard_reboot(self):
        self._switch(cloud.ON, cloud.DRAINING)

    def _switch(self, before, after):
        was_interim = before == cloud.ON
        self.start(before)
        rebooted, port = self.boot()
        deleted, other_port = self.boot()

        self.restart_changing_nothing(after)
        self.assert_works(port, interim=was_interim)

        self.hard_reboot(rebooted)
        self.bind(port)
        self.assert_works(port, interim=not was_interim)
        self.assert_works(other_port, interim=was_interim)
        self.delete(rebooted, deleted)

    def test_one_guest_with_both_wirings_can_lose_either(self):
        self.start(cloud.STOCK)
        server, old = self.boot()
        self.start(cloud.ON)
        new = self.make_port()
        self._attach_interface(server, new["id"])
        self.bind(new)
        self.assert_works(old, interim=False)
        self.assert_works(new, interim=True)

        self._detach_interface(server, old["id"])
        assert self.macs_of(server) == [new["mac_address"]]
        self.start(cloud.DRAINING)
        self.assert_works(new, interim=True)
        self._detach_interface(server, new["id"])
        assert self.macs_of(server) == []
        self.assert_nothing_left_on()

    def test_host_switched_off_undrained_cuts_none_off_and_can_return(self):
        self.start(cloud.ON)
        server, port = self.boot()
        self.start(cloud.STOCK)
        self.assert_reachable(port)
        self.start(cloud.DRAINING)
        self.assert_works(port, interim=True)
        self.delete(server)


class LiveMigration:
    def test_live_migration_there_and_back(self):
        self.start(cloud.ON)
        self.start(cloud.ON, self.beta)
        server, port = self.boot()
        self.move(server, port, self.alpha, self.beta, interim=True)
        self.move(server, port, self.beta, self.alpha, interim=True)
        self.delete(server)

    def test_live_migration_to_and_from_novas_own_driver(self):
        self.start(cloud.ON)
        self.start(cloud.STOCK, self.beta)
        server, port = self.boot()
        self.move(server, port, self.alpha, self.beta, interim=False)
        self.move(server, port, self.beta, self.alpha, interim=False)
        self.restart_changing_nothing(cloud.ON)
        self.delete(server)


class SampleXml:
    def test_sample_for_the_xen_suite_is_what_the_driver_writes(self):
        sample = pathlib.Path(__file__).with_name(f"interface-{self.kind}.xml")
        self.start(cloud.ON)
        image = self._create_image({"hw_vif_model": "e1000"})
        self.neutron._networks = {
            uuid: {**network, "mtu": 1450}
            for uuid, network in self.neutron._networks.items()
        }
        port = self.make_port()
        del self.neutron._ports[port["id"]]
        port["id"] = "3f2a9c1e-7b4d-4e8a-9c55-0d1e2f3a4b5c"
        port["mac_address"] = "fa:16:3e:00:00:0a"
        self.neutron._ports[port["id"]] = port
        server = self._create_server(
            networks=[{"port": port["id"]}], image_uuid=image["id"]
        )
        written = self.nic(port).element
        self.delete(server)
        etree.indent(written)
        text = etree.tostring(written, encoding="unicode", with_tail=False)
        assert text == sample.read_text().strip()

# SPDX-License-Identifier: Apache-2.0
"""A failed attach or start undoes its work, whatever was raised."""

import copy
from unittest import mock

from nova import context, objects
from nova.tests.functional.api import client
import pytest

from tests.nova import cloud, xen

NOVAS = "nova.virt.libvirt"


class Interruption(BaseException):
    """Like eventlet's Timeout, which is no Exception."""


class Undoing:
    """Each of `steps_of_an_attach` comes after the port is plugged."""

    def setUp(self):
        super().setUp()
        self.start(self.driver_name)
        self.server, self.port = self.boot()
        self.driver = self.computes[self.alpha.name].driver
        self.admin = context.get_admin_context()
        self.instance = objects.Instance.get_by_uuid(
            self.admin, self.server["id"]
        )

    def assert_has_only_its_first_nic(self, before):
        assert self.state() == before
        assert self.macs_of(self.server) == [self.port["mac_address"]]
        self.assert_works(self.port, interim=True)

    def test_attach_that_fails(self):
        before = self.state()
        for step in self.steps_of_an_attach:
            port = self.make_port()
            with (
                mock.patch(step, side_effect=KeyError),
                pytest.raises(client.OpenStackApiException),
            ):
                self._attach_interface(self.server, port["id"])
            self.assert_has_only_its_first_nic(before)
            assert not self.neutron._ports[port["id"]]["device_id"]
            self.assert_owner_reads(self.server, f"attach port {port['id']}")
        self.delete(self.server)

    def test_attach_that_is_interrupted(self):
        before = self.state()
        port = self.make_port()
        (vif,) = copy.deepcopy(self.instance.get_network_info())
        vif["id"] = vif["ovs_interfaceid"] = port["id"]
        vif["address"] = port["mac_address"]
        for step in self.steps_of_an_attach:
            with (
                mock.patch(step, side_effect=Interruption),
                pytest.raises(Interruption),
            ):
                self.driver.attach_interface(
                    self.admin, self.instance, self.instance.image_meta, vif
                )
            self.assert_has_only_its_first_nic(before)
        self.delete(self.server)

    def test_start_that_is_interrupted(self):
        self.act(self.server, "os-stop", status="SHUTOFF")
        with (
            mock.patch(
                f"{NOVAS}.guest.Guest.launch", side_effect=Interruption
            ),
            pytest.raises(Interruption),
        ):
            self.driver.power_on(
                self.admin,
                self.instance,
                self.instance.get_network_info(),
                share_info=objects.ShareMappingList(objects=[]),
            )
        self.assert_nothing_left_on()
        self.act(self.server, "os-start")
        self.delete(self.server)


class TestOnKvm(Undoing, cloud.Cloud):
    driver_name = cloud.ON
    steps_of_an_attach = (
        f"{NOVAS}.vif.LibvirtGenericVIFDriver.get_config",
        f"{NOVAS}.guest.Guest.attach_device",
        f"{NOVAS}.guest.Guest.set_metadata",
    )

    def test_refused_plug_is_in_the_action_log_and_spares_the_rival(self):
        port = self.make_port()
        self.alpha.ovs.vsctl(
            *("add-port", "br-int", "rival", "--", "set", "Interface"),
            *("rival", "type=internal", f"external_ids:iface-id={port['id']}"),
        )
        before = self.state()
        with pytest.raises(client.OpenStackApiException):
            self._attach_interface(self.server, port["id"])
        self.assert_has_only_its_first_nic(before)
        self.assert_owner_reads(self.server, f"Cannot plug port {port['id']}")
        self.alpha.ovs.vsctl("del-port", "rival")
        self.delete(self.server)


@pytest.mark.soak
class TestOnXen(Undoing, xen.OnXen):
    driver_name = xen.XEN
    steps_of_an_attach = (f"{NOVAS}.guest.Guest.attach_device",)

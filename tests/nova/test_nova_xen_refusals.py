# SPDX-License-Identifier: Apache-2.0
"""A refusal leaves the instance, its disks, volumes and allocation alone."""

from unittest import mock

from nova.scheduler import manager as scheduler
from nova.tests.functional.api import client
import pytest

from os_vif_xenbridge.testing import commands
from tests.nova import cloud, xen, xen_guest

NO_VOLUMES = "does not support volumes"
ALTERNATES = scheduler.SchedulerManager._get_alternate_hosts


class TestBootWithAVolume(xen.OnXen):
    def setUp(self):
        super().setUp()
        self.volume = self.cinder.IMAGE_BACKED_VOL
        self.volumes = {self.volume}
        self.patch_in(
            "nova.volume.cinder.API.delete",
            lambda api, context, volume: self.volumes.remove(volume),
        )
        self.start(xen.XEN)

    def assert_volume_is_spared(self, words, mapping=(), beside=(), **fields):
        volume = {
            "uuid": self.volume,
            "source_type": "volume",
            "destination_type": "volume",
            "boot_index": 0,
            "delete_on_termination": True,
            **dict(mapping),
        }
        server = self.create(
            status="ERROR", block_device_mapping_v2=[*beside, volume], **fields
        )
        assert words in server["fault"]["message"]
        assert self.volumes == {self.volume}
        assert not self.cinder.volume_to_attachment[self.volume]

        self.delete(server)
        assert self.volumes == {self.volume}

    def test_root_volume(self):
        self.assert_volume_is_spared(NO_VOLUMES, imageRef="")

    def test_data_volume_beside_an_image_that_is_refused(self):
        image = self.image(hw_firmware_type="uefi")
        self.assert_volume_is_spared(
            "uefi", {"boot_index": -1}, [xen.root_disk(image)], image=image
        )

    def test_tag_which_nova_refuses_for_the_driver(self):
        self.assert_volume_is_spared("tagged", {"tag": "db"}, imageRef="")

    def test_error_before_the_driver_is_asked(self):
        self.patch_in(
            "nova.compute.manager.ComputeManager._check_trusted_certs",
            mock.Mock(side_effect=KeyError),
        )
        self.assert_volume_is_spared("KeyError", imageRef="")


class TestBesideKvm(xen.OnXen):
    def setUp(self):
        super().setUp()
        self.start(cloud.ON, self.beta)
        self.start(xen.XEN)
        self.volume = self.cinder.IMAGE_BACKED_VOL
        self.patch_in(
            "nova.scheduler.weights.ram.RAMWeigher._weigh_object",
            lambda _, host, spec: host.host == self.alpha.name,
        )
        self.flags(ram_weight_multiplier=1000, group="filter_scheduler")

    def assert_boots_on_kvm(self, **fields):
        volume = {
            "uuid": self.volume,
            "source_type": "volume",
            "destination_type": "volume",
            "boot_index": 0,
            "delete_on_termination": True,
        }
        server = self.create(
            imageRef="", block_device_mapping_v2=[volume | fields]
        )
        assert "Leaving the boot to another" in self.stdlog.logger.output
        assert server["OS-EXT-SRV-ATTR:host"] == self.beta.name
        assert server["os-extended-volumes:volumes_attached"] == [
            {"id": self.volume, "delete_on_termination": True}
        ]
        assert list(self._get_allocations_by_server_uuid(server["id"])) == [
            self._get_provider_uuid_by_name(self.beta.name)
        ]
        self.assert_nothing_left_on(self.alpha)
        self.delete(server)

    def test_a_volume(self):
        self.assert_boots_on_kvm()

    def test_a_tag_when_the_scheduler_has_named_no_kvm_host(self):
        self.patch_in(
            "nova.scheduler.manager.SchedulerManager._get_alternate_hosts",
            only_the_first_choice,
        )
        self.assert_boots_on_kvm(tag="db")


def only_the_first_choice(*args, **kwargs):
    return [choices[:1] for choices in ALTERNATES(*args, **kwargs)]


class TestRebuild(xen_guest.WithAGuest):
    properties = (("hw_disk_bus", "scsi"), ("hw_vif_model", "e1000"))

    def assert_reboots_on_its_old_disk(self, before):
        self.hard_reboot(self.server)
        self.bind(self.port)
        self.assert_works(self.port, interim=True)
        assert self.belongings() == before
        first, last = self.defined
        for path in ("os//text()", "//disk//@*", "//interface/model/@type"):
            assert last.xpath(path) == first.xpath(path)

    def test_uefi_image_and_then_a_hard_reboot(self):
        before = self.belongings()
        body = {"imageRef": self.image(hw_firmware_type="uefi")}
        self.assert_runs_on("rebuild", body, "hw_firmware_type=uefi")
        self.assert_reboots_on_its_old_disk(before)

    def test_stopped_instance_stays_stopped_and_can_start(self):
        self.act(self.server, "os-stop", status="SHUTOFF")
        body = {"imageRef": self.image("iso")}
        self.assert_harmless("rebuild", body, "disk_format=iso")
        self.act(self.server, "os-start")

    def test_what_nova_refuses_for_the_driver(self):
        for words, body in {
            "trusted image": {"trusted_image_certificates": ["one"]},
            "preserve ephemeral": {"preserve_ephemeral": True},
        }.items():
            body["imageRef"] = self.image()
            self.assert_runs_on("rebuild", body, words)

    def test_image_that_the_scheduler_refuses_and_then_a_hard_reboot(self):
        before = self.belongings()
        image = self.image(vm_mode="exe", hw_firmware_type="uefi")
        self.request("rebuild", {"imageRef": image})
        self.settle()
        assert self.instance().vm_state == "error"
        self.assert_reboots_on_its_old_disk(before)

    def test_instance_that_an_older_release_stranded_comes_back(self):
        files = self.files()
        instance = self.instance()
        instance.system_metadata["image_hw_firmware_type"] = "uefi"
        instance.vm_state = "error"
        instance.save()
        self.domain(self.server).destroy()
        self.domain(self.server).undefine()

        self.hard_reboot(self.server)
        self.bind(self.port)
        self.assert_works(self.port, interim=True)
        assert self.files() == files

    def test_image_that_xen_can_run_gives_a_new_disk(self):
        image = self.image()
        self.act(self.server, "rebuild", {"imageRef": image})
        assert self.files() == {f"{self.server['id']}/disk": image}


class TestRescue(xen_guest.WithAGuest):
    def assert_refused(self, name, value):
        body = {"rescue_image_ref": self.image(**{name: value})}
        self.assert_runs_on("rescue", body, f"{name}={value}")

    def test_image_that_xen_cannot_run(self):
        self.assert_refused("hw_firmware_type", "uefi")

    def test_image_that_xen_can_run_is_the_first_disk(self):
        image = self.image(hw_rescue_bus="scsi", hw_rescue_device="disk")
        body = {"rescue_image_ref": image}
        self.act(self.server, "rescue", body, status="RESCUE")
        (first,) = self.defined[-1].xpath("//disk[target/@dev='xvda']/source")
        assert first.get("file").endswith("/disk.rescue")


class TestRestart(xen_guest.WithAGuest):
    def test_hard_reboot_with_a_port_that_xen_cannot_use(self):
        self.bind_as("binding_failed")
        self.assert_runs_on("reboot", {"type": "HARD"}, "cannot use port")

    def test_stopped_instance_with_such_a_port(self):
        self.act(self.server, "os-stop", status="SHUTOFF")
        self.bind_as("binding_failed")
        self.assert_harmless("os-start", None, "cannot use port")
        self.assert_harmless("reboot", {"type": "HARD"}, "cannot use port")


class TestUnshelve(xen_guest.WithAGuest):
    def setUp(self):
        super().setUp()
        # There is no disk to copy, so the snapshot is the image that it was.
        self.patch_in(
            "nova.virt.libvirt.LibvirtDriver.snapshot",
            lambda *args: self.upload(*args),
        )
        self.act(self.server, "shelve", status="SHELVED_OFFLOADED")
        commands.wait_until(lambda: not self.instance().host, "the offload")
        self.settle()
        self.snapshot = self.instance().system_metadata["shelved_image_id"]

    def upload(self, driver, context, instance, image, update_task_state):
        self.glance.update(context, image, {"disk_format": "qcow2"})

    def assert_refused(self, words):
        self.assert_harmless("unshelve", None, words)
        assert self.files() == {}
        assert not list(xen.directory_of("").glob("*-*"))
        assert self.snapshot in self.glance.images
        self.assert_nothing_left_on()

    def assert_can_come_back(self):
        self.act(self.server, "unshelve")
        self.bind(self.port)
        self.assert_works(self.port, interim=True)

    def test_snapshot_that_xen_cannot_run(self):
        properties = self.glance.images[self.snapshot]["properties"]
        properties["hw_firmware_type"] = "uefi"
        self.assert_refused("hw_firmware_type=uefi")
        del properties["hw_firmware_type"]
        self.assert_can_come_back()

    def test_volume_that_was_attached_meanwhile(self):
        volume = {"volumeId": self.cinder.IMAGE_BACKED_VOL}
        self.api.post_server_volume(
            self.server["id"], {"volumeAttachment": volume}
        )
        self.assert_refused(NO_VOLUMES)

    def test_port_that_xen_cannot_use(self):
        self.bind_as("vhostuser")
        self.assert_refused("cannot use port")
        self.bind_as("ovs")
        self.assert_can_come_back()

    def test_error_after_the_disk_is_made(self):
        before = self.everything()
        with mock.patch(
            "nova.virt.libvirt.LibvirtDriver._get_guest_xml",
            side_effect=KeyError,
        ):
            self.request("unshelve", None)
            self.settle()
        assert self.everything() == before
        self.assert_can_come_back()


class TestOtherOperations(xen_guest.WithAGuest):
    def test_volume(self):
        before = self.everything()
        volume = {"volumeId": self.cinder.IMAGE_BACKED_VOL}
        with pytest.raises(client.OpenStackApiException, match=NO_VOLUMES):
            self.api.post_server_volume(
                self.server["id"], {"volumeAttachment": volume}
            )
        assert self.everything() == before
        # From microversion 2.101, that is all that the owner gets.
        self.assert_owner_reads(self.server, NO_VOLUMES)

    def test_port_that_xen_cannot_use(self):
        before = self.everything()
        port = self.vhost_user_port()
        with pytest.raises(client.OpenStackApiException):
            self._attach_interface(self.server, port["id"])
        assert self.everything() == before
        assert not self.neutron._ports[port["id"]]["device_id"]
        self.assert_owner_reads(self.server, f"cannot use port {port['id']}")

# SPDX-License-Identifier: Apache-2.0
"""A refusal leaves the instance, its disks, volumes and allocation alone."""

import copy
from unittest import mock

from nova import context, objects
from nova.tests.functional.api import client
import pytest

from os_vif_xenbridge.testing import commands
from tests.nova import cloud, xen

NO_MIGRATION = "cannot resize or migrate"
NO_VOLUMES = "does not support volumes"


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


class WithAGuest(xen.OnXen):
    # Or the refusal would travel back to the conductor, as no real one does.
    CAST_AS_CALL = False
    properties = ()

    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=True)
        self.start(xen.XEN)
        self.port = self.make_port()
        self.api.post_keypair({"keypair": {"name": "key"}})
        self.server = self.create(
            self.image(**dict(self.properties)), port=self.port, key_name="key"
        )
        self.bind(self.port)
        self.network_info = self.instance().get_network_info()

    def instance(self):
        return objects.Instance.get_by_uuid(
            context.get_admin_context(), self.server["id"]
        )

    def bind_as(self, vif_type):
        """Have neutron give the port this type from now on."""
        neutron = type(self.neutron)

        def retyped(*args, **kwargs):
            listing = neutron.list_ports(self.neutron, *args, **kwargs)
            for port in listing["ports"]:
                port["binding:vif_type"] = vif_type
            return listing

        self.neutron.list_ports = retyped

    def belongings(self):
        """What the instance has, whether or not it has been restarted."""
        instance = self.instance()
        fields = (
            *("vm_state", "host", "availability_zone", "image_ref"),
            *("architecture", "vm_mode", "key_data", "trusted_certs"),
        )
        return {
            **{field: getattr(instance, field) for field in fields},
            "flavor": instance.flavor.flavorid,
            "allocations": {
                provider: held["resources"]
                for provider, held in self._get_allocations_by_server_uuid(
                    instance.uuid
                ).items()
            },
            "files": self.files(),
            "bound to": self.neutron._ports[self.port["id"]].get(
                "binding:host_id"
            ),
            "volumes": copy.deepcopy(
                {
                    k: v
                    for k, v in self.cinder.volume_to_attachment.items()
                    if v
                }
            ),
        }

    def everything(self):
        instance = self.instance()
        spec = objects.RequestSpec.get_by_instance_uuid(
            instance.obj_context, instance.uuid
        )
        return self.belongings() | {
            "image": {
                key: value
                for key, value in instance.system_metadata.items()
                if key.startswith("image_")
            },
            "scheduler's image": spec.image.id,
            # A guest that was restarted has a device with another ifindex.
            "network": self.state(),
            "domains": list(self.connection(self.alpha)._vms),
            "definitions": len(self.defined),
        }

    def request(self, action, body):
        self.api.api_post(
            f"/servers/{self.server['id']}/action",
            {action: body},
            check_response_status=[200, 202, 400, 500],
        )

    def settle(self):
        def is_idle():
            # Of two events with one name, nova finishes only the first.
            events = self.events(self.server)
            ended = {event["event"] for event in events if event["result"]}
            return self.instance().task_state is None and all(
                event["event"] in ended for event in events
            )

        commands.wait_until(is_idle, "nova to finish")

    def assert_harmless(self, action, body, words):
        before = self.everything()
        self.request(action, body)
        self.assert_owner_reads(self.server, words)
        self.settle()
        assert self.everything() == before

    def assert_runs_on(self, action, body, words):
        self.assert_harmless(action, body, words)
        self.assert_works(self.port, interim=True)

    def tearDown(self):
        # The next test shares these hosts.
        for compute in self.computes.values():
            compute.manager.driver.destroy(
                context.get_admin_context(),
                self.instance(),
                self.network_info,
            )
        super().tearDown()


class TestRebuild(WithAGuest):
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


class TestRescue(WithAGuest):
    def assert_refused(self, name, value):
        body = {"rescue_image_ref": self.image(**{name: value})}
        self.assert_runs_on("rescue", body, f"{name}={value}")

    def test_image_that_xen_cannot_run(self):
        self.assert_refused("hw_firmware_type", "uefi")

    def test_image_that_would_not_be_the_first_disk(self):
        self.assert_refused("hw_rescue_bus", "scsi")
        self.assert_refused("hw_rescue_device", "disk")

    def test_image_that_xen_can_run_is_the_first_disk(self):
        body = {"rescue_image_ref": self.image()}
        self.act(self.server, "rescue", body, status="RESCUE")
        (first,) = self.defined[-1].xpath("//disk[target/@dev='xvda']/source")
        assert first.get("file").endswith("/disk.rescue")


class TestRestart(WithAGuest):
    def test_hard_reboot_with_a_port_that_xen_cannot_use(self):
        self.bind_as("binding_failed")
        self.assert_runs_on("reboot", {"type": "HARD"}, "cannot use port")

    def test_stopped_instance_with_such_a_port(self):
        self.act(self.server, "os-stop", status="SHUTOFF")
        self.bind_as("binding_failed")
        self.assert_harmless("os-start", None, "cannot use port")
        self.assert_harmless("reboot", {"type": "HARD"}, "cannot use port")


class TestUnshelve(WithAGuest):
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
        properties["hw_vif_model"] = "virtio"
        self.assert_refused("hw_vif_model=virtio")
        del properties["hw_vif_model"]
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


class TestOtherOperations(WithAGuest):
    def test_suspend(self):
        self.assert_runs_on("suspend", None, "cannot suspend")

    def test_snapshot_and_backup_of_a_running_guest(self):
        images = set(self.glance.images)
        self.assert_runs_on("createImage", {"name": "x"}, "only of a stopped")
        backup = {"name": "x", "backup_type": "daily", "rotation": 1}
        self.assert_runs_on("createBackup", backup, "only of a stopped")
        assert set(self.glance.images) == images

    def test_resize(self):
        self.assert_runs_on("resize", {"flavorRef": "2"}, NO_MIGRATION)

    def test_migrations_to_kvm(self):
        self.flags(allow_resize_to_same_host=False)
        self.start(cloud.ON, self.beta)
        body = {"host": self.beta.name, "block_migration": "auto"}
        self.assert_runs_on("migrate", None, NO_MIGRATION)
        self.start(xen.XEN, self.beta)
        self.assert_runs_on("os-migrateLive", body, NO_MIGRATION)

    def test_volume(self):
        before = self.everything()
        volume = {"volumeId": self.cinder.IMAGE_BACKED_VOL}
        with pytest.raises(client.OpenStackApiException, match=NO_VOLUMES):
            self.api.post_server_volume(
                self.server["id"], {"volumeAttachment": volume}
            )
        assert self.everything() == before

    def test_port_that_xen_cannot_use(self):
        before = self.everything()
        port = self.vhost_user_port()
        with pytest.raises(client.OpenStackApiException):
            self._attach_interface(self.server, port["id"])
        assert self.everything() == before
        assert not self.neutron._ports[port["id"]]["device_id"]
        self.assert_owner_reads(self.server, f"cannot use port {port['id']}")


class TestArrivalFromKvm(WithAGuest):
    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=False)
        self.start(cloud.ON)
        self.start(xen.XEN, self.beta)

    def test_cold_migration(self):
        self.assert_runs_on("migrate", None, NO_MIGRATION)

    def test_evacuation(self):
        (service,) = self.api.get_services("nova-compute", self.alpha.name)
        self.api.put_service_force_down(service["id"], True)
        self.assert_harmless("evacuate", {}, "cannot take an evacuated")

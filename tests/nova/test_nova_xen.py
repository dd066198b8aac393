# SPDX-License-Identifier: Apache-2.0
"""The Xen driver's XML and refusals, on nova's fake libvirt.

The cloud suite gives the same driver a real Xen.
"""

import functools
import pathlib
import subprocess
import sys
import time
from unittest import mock
import uuid

import fixtures
from lxml import etree
from nova.tests import fixtures as nova_fixtures
from nova.tests.functional.api import client
from nova.virt.libvirt import driver as libvirt_driver
import pytest

from os_vif_xenbridge.nova.xen import host
from tests.nova import cloud

XEN = "xenbridge.XenDriver"
XEN_4_17 = 4_017_000


@functools.cache
def libvirts_schema():
    return etree.RelaxNG(file="/usr/share/libvirt/schemas/domain.rng")


class OnXen(cloud.Cloud):
    def setUp(self):
        super().setUp()
        # The sandbox's root sets the devices' MTU, without nova's helper.
        self.useFixture(nova_fixtures.PrivsepFixture())
        scratch = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.guest_types = scratch / "capabilities"
        self.guest_types.write_text("xen-3.0-x86_64 hvm-3.0-x86_64\n")
        self.patch_in(f"{host.__name__}._GUEST_TYPES", self.guest_types)
        self.patch_in(f"{host.__name__}.XenHost._connect", mock.Mock())
        self.defined = []

    def _get_connection(self, *args):
        connection = super()._get_connection(*args)
        capabilities = connection.getCapabilities().replace(
            "<machine", "<machine>xenfv</machine><machine", 1
        )
        define = connection.defineXML

        def define_and_keep(xml):
            self.defined.append(etree.fromstring(xml))
            return define(xml)

        connection.defineXML = define_and_keep
        connection.getCapabilities = lambda: capabilities
        connection.getVersion = lambda: XEN_4_17
        connection.getType = lambda: "Xen"
        connection.getFreeMemory = lambda: 2**30
        connection.getDomainCapabilities = mock.Mock(
            side_effect=host.libvirt_host.libvirt.libvirtError("not qemu")
        )
        return connection

    def image(self, disk_format="qcow2", **properties):
        image = {
            "id": str(uuid.uuid4()),
            "name": "xen",
            "status": "active",
            "size": 2**20,
            "container_format": "bare",
            "disk_format": disk_format,
            "properties": properties,
        }
        return self.glance.create(None, image)["id"]

    def create(self, image=None, status="ACTIVE", port=None, **fields):
        port = port or self.make_port()
        server = self._build_server(
            image_uuid=image or self.image(), networks=[{"port": port["id"]}]
        )
        server = self.api.post_server({"server": server | fields})
        # Nova's own wait would sit out an ERROR, and not say its cause.
        while server.get("status", "BUILD") == "BUILD":
            time.sleep(0.2)
            server = self.api.get_server(server["id"])
        assert server["status"] == status, server.get("fault")
        return server


class TestXml(OnXen):
    def test_domain_is_valid_and_has_only_what_xen_takes(self):
        self.flags(enabled=True, group="vnc")
        self.start(XEN)
        port = self.make_port()
        flavor = self._create_flavor(ephemeral=1, swap=64)
        self.patch_in(
            "nova.virt.libvirt.LibvirtDriver._create_configdrive", mock.Mock()
        )
        server = self.create(port=port, flavorRef=flavor, config_drive=True)
        self.bind(port)
        self.assert_works(port, interim=True)
        self.hard_reboot(server)

        first, rebooted = self.defined
        libvirts_schema().assertValid(first)
        assert etree.tostring(first.find("devices")) == etree.tostring(
            rebooted.find("devices")
        )
        assert first.get("type") == "xen"
        assert first.xpath("os/type/@machine") == ["xenfv"]
        assert first.findtext("os/type") == "hvm"
        assert [each.tag for each in first.find("features")] == [
            "acpi",
            "apic",
        ]
        assert {each.tag for each in first.find("devices")} <= {
            *("disk", "interface", "serial", "graphics", "video", "input")
        }
        assert first.xpath("//disk/target/@dev") == [
            *("xvda", "xvdb", "xvdc", "xvdd")
        ]
        assert first.xpath("//video/model/@type") == ["cirrus"]
        (log,) = first.xpath("//serial[@type='file']/source/@path")
        assert log.endswith(f"{server['id']}/console.log")
        assert first.xpath("//interface/model") == []
        assert "virtio" not in etree.tostring(first, encoding="unicode")
        self.delete(server)

    def test_root_disk_that_an_image_calls_vda_is_xvda(self):
        self.start(XEN)
        server = self.create(self.image(root_device_name="/dev/vda"))
        assert self.defined[0].xpath("//disk/target/@dev") == ["xvda"]
        self.delete(server)

    def test_scsi_disk_is_named_so(self):
        self.start(XEN)
        server = self.create(self.image(hw_disk_bus="scsi"))
        libvirts_schema().assertValid(self.defined[0])
        assert self.defined[0].xpath("//disk/target/@dev") == ["sda"]
        self.delete(server)

    def test_images_model_is_emulated_except_in_a_hot_plug(self):
        self.start(XEN)
        first, second = self.make_port(), self.make_port()
        server = self.create(self.image(hw_vif_model="e1000"), port=first)
        self._attach_interface(server, second["id"])
        assert self.nic(first).element.xpath("model/@type") == ["e1000"]
        assert self.nic(second).element.find("model") is None
        self._detach_interface(server, second["id"])
        assert self.macs_of(server) == [first["mac_address"]]
        self.delete(server)

    def test_traits_claim_nothing_of_qemus(self):
        self.start(XEN)
        traits = self._get_provider_traits(self.compute_rp_uuids["alpha"])
        assert set(traits) - {"HW_CPU_HYPERTHREADING"} == {
            "COMPUTE_ARCH_X86_64",
            "COMPUTE_GRAPHICS_MODEL_CIRRUS",
            "COMPUTE_IMAGE_TYPE_QCOW2",
            "COMPUTE_IMAGE_TYPE_RAW",
            "COMPUTE_NET_ATTACH_INTERFACE",
            "COMPUTE_NET_VIF_MODEL_E1000",
            "COMPUTE_NET_VIF_MODEL_RTL8139",
            "COMPUTE_NODE",
            "COMPUTE_STORAGE_BUS_IDE",
            "COMPUTE_STORAGE_BUS_SCSI",
            "HW_ARCH_X86_64",
            "OWNER_NOVA",
        }


class TestRefusedBoots(OnXen):
    def assert_refused(self, words, **fields):
        server = self.create(status="ERROR", **fields)
        assert words in server["fault"]["message"]
        assert self.defined == []
        self.assert_nothing_left_on()
        self._delete_server(server)

    def test_images_property_is_named(self):
        self.start(XEN)
        for name, value in {
            "hw_vif_model": "virtio",
            "hw_disk_bus": "virtio",
            "hw_scsi_model": "virtio-scsi",
            "hw_firmware_type": "uefi",
            "hw_machine_type": "q35",
            "hw_video_model": "qxl",
            "hw_rng_model": "virtio",
            "hw_qemu_guest_agent": "True",
            "hw_watchdog_action": "reset",
        }.items():
            image = self.image(**{name: value})
            self.assert_refused(f"image's {name}={value}", image=image)
        self.assert_refused("disk_format=iso", image=self.image("iso"))

    def test_flavors_property_is_named(self):
        self.start(XEN)
        for name, value in {
            "hw:vif_multiqueue_enabled": "true",
            "hw:cpu_sockets": "1",
            "quota:disk_read_bytes_sec": "1000",
        }.items():
            flavor = self._create_flavor(extra_spec={name: value})
            self.assert_refused(f"flavor's {name}={value}", flavorRef=flavor)

    def test_pv_guest_is_refused(self):
        self.start(XEN)
        image = self.image(hw_vm_mode="xen")
        self.assert_refused("hw_vm_mode=xen", image=image)

    def test_what_is_turned_off_or_no_hardware_is_accepted(self):
        self.start(XEN)
        image = self.image(hw_qemu_guest_agent="no", os_distro="debian")
        flavor = self._create_flavor(
            extra_spec={"hw_rng:allowed": "True", "hw:cpu_policy": "shared"}
        )
        self.delete(self.create(image, flavorRef=flavor))

    def test_volume_is_refused(self):
        self.start(XEN)
        volume = {
            "uuid": self.cinder.IMAGE_BACKED_VOL,
            "source_type": "volume",
            "destination_type": "volume",
            "boot_index": 0,
        }
        self.assert_refused(
            "does not support volumes",
            imageRef="",
            block_device_mapping_v2=[volume],
        )

    def test_port_that_no_bridge_can_carry_is_refused(self):
        self.start(XEN)
        port = self.make_port(vhostuser_socket="/x", vhostuser_mode="server")
        port["binding:vif_type"] = "vhostuser"
        # Another host may be able to, so nova goes on to look for one.
        self.assert_refused("Exhausted all hosts", port=port)
        self._wait_for_log(f"Xen cannot use port {port['id']}")


class TestRefusedOperations(OnXen):
    # Or the refusal would travel back to the conductor, as no real one does.
    CAST_AS_CALL = False

    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=True)
        self.start(XEN)
        self.port = self.make_port()
        self.server = self.create(port=self.port)
        self.bind(self.port)
        self.before = self.state()

    def assert_refused(self, action, body, words, status="ACTIVE"):
        self.api.api_post(
            f"/servers/{self.server['id']}/action",
            {action: body},
            check_response_status=[202, 400, 500],
        )
        self.assert_untouched(words, status)

    def assert_untouched(self, words, status="ACTIVE"):
        self._wait_for_log(words)
        self._wait_for_server_parameter(
            self.server, {"status": status, "OS-EXT-STS:task_state": None}
        )
        assert self.state() == self.before
        self.assert_works(self.port, interim=True)
        # Nova's wait for a deletion takes ERROR for a failed one.
        reset = {"os-resetState": {"state": "active"}}
        self.api.post_server_action(self.server["id"], reset)
        self.delete(self.server)

    def test_suspend(self):
        self.assert_refused("suspend", None, "cannot suspend")

    def test_resize(self):
        self.assert_refused("resize", {"flavorRef": "2"}, "cannot resize")

    def test_snapshot_of_a_running_guest(self):
        self.assert_refused("createImage", {"name": "x"}, "only of a stopped")

    def test_rebuild_from_an_image_that_xen_cannot_boot(self):
        body = {"imageRef": self.image(hw_vif_model="virtio")}
        self.assert_refused("rebuild", body, "hw_vif_model=virtio", "ERROR")

    def test_migrations(self):
        self.start(XEN, self.beta)
        body = {"host": self.beta.name, "block_migration": "auto"}
        self.api.api_post(
            f"/servers/{self.server['id']}/action",
            {"os-migrateLive": body},
            check_response_status=[202, 400, 500],
        )
        self._wait_for_log("cannot resize or migrate")
        self._wait_for_server_parameter(
            self.server, {"OS-EXT-STS:task_state": None}
        )
        self.assert_refused("migrate", None, "Resize error")

    def test_volume(self):
        volume = {"volumeId": self.cinder.IMAGE_BACKED_VOL}
        with pytest.raises(client.OpenStackApiException, match="volumes"):
            self.api.post_server_volume(
                self.server["id"], {"volumeAttachment": volume}
            )
        self.assert_untouched("does not support volumes")


class TestStartUp(OnXen):
    def refusal(self):
        with pytest.raises(SystemExit, match="1"):
            self.start(XEN)
        (line,) = (
            line
            for line in self.stdlog.logger.output.splitlines()
            if " ERROR " in line
        )
        return line

    def test_xen_without_hvm(self):
        self.guest_types.write_text("xen-3.0-x86_64\n")
        assert "cannot run HVM guests" in self.refusal()

    def test_libvirt_without_xen(self):
        error = host.libvirt_host.libvirt.libvirtError("no driver")
        host.XenHost._connect.side_effect = error
        assert "will not open xen:///system (no driver)" in self.refusal()

    def test_every_contradicting_option_is_named(self):
        self.flags(virt_type="kvm", images_type="lvm", group="libvirt")
        self.flags(enabled=True, group="spice")
        assert (
            "[libvirt] virt_type, [libvirt] images_type, [spice] enabled:"
        ) in self.refusal()

    def test_missing_hook_is_named(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(libvirt_driver.LibvirtDriver, "_detach_sync")
            assert "lacks LibvirtDriver._detach_sync:" in self.refusal()


def test_host_without_xen_gets_one_line():
    program = f"""
import nova.conf, nova.objects
from oslo_log import log
nova.objects.register_all()
from nova.virt import driver
log.register_options(nova.conf.CONF)
nova.conf.CONF([])
log.setup(nova.conf.CONF, "nova")
driver.load_compute_driver(None, {XEN!r})
"""
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", program],
        capture_output=True,
        text=True,
    )
    lines = (done.stdout + done.stderr).splitlines()
    (error,) = (line for line in lines if " INFO " not in line)
    assert done.returncode == 1
    assert "cannot start: this host is not running Xen" in error


def test_every_override_is_in_the_start_up_check():
    from os_vif_xenbridge.nova import hooks
    from os_vif_xenbridge.nova.xen import driver, vif_driver

    stand_in = mock.Mock()
    checked = {
        name
        for _, names in hooks._hooks(stand_in) + hooks._xen_hooks(stand_in)
        for name in names.split()
    }
    for ours in (driver.XenDriver, host.XenHost, vif_driver.XenVIFDriver):
        overridden = vars(ours).keys() & dir(ours.__base__)
        assert {n for n in overridden if n[:2] != "__"} <= checked

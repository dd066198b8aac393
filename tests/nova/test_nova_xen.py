# SPDX-License-Identifier: Apache-2.0
"""The Xen driver's XML, first boots and start-up, on nova's fake libvirt.

The cloud suite gives the same driver a real Xen.
"""

import functools
import os
import subprocess
import sys
from unittest import mock

from lxml import etree
from nova.api.validation.extra_specs import hw, hw_rng, hw_video
from nova.objects import image_meta
from nova.virt.libvirt import driver as libvirt_driver
import pytest

from os_vif_xenbridge.nova.xen import host, property_table, vif_driver
from tests.nova import cloud, xen

XEN = xen.XEN
LOAD_THE_DRIVER = f"""
import sys
import nova.conf, nova.objects
import os_vif
from oslo_log import log
nova.objects.register_all()
from nova.virt import driver
log.register_options(nova.conf.CONF)
nova.conf.CONF(sys.argv[1:])
log.setup(nova.conf.CONF, "nova")
os_vif.initialize()
driver.load_compute_driver(None, {XEN!r})
"""


@functools.cache
def libvirts_schema():
    return etree.RelaxNG(file="/usr/share/libvirt/schemas/domain.rng")


class TestXml(xen.OnXen):
    def test_domain_is_valid_and_has_only_what_xen_takes(self):
        self.flags(enabled=True, group="vnc")
        self.start(XEN)
        port = self.make_port()
        flavor = self._create_flavor(ephemeral=1, swap=64)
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
        assert first.xpath("//interface/model | //virtualport") == []
        assert first.xpath("//interface/script/@path") == ["vif-xenbridge"]
        assert first.xpath("//interface/source/@bridge") == [port["id"]]
        assert "virtio" not in etree.tostring(first, encoding="unicode")
        self.delete(server)

    def test_root_disk_that_an_image_calls_vda_is_xvda(self):
        self.start(XEN)
        server = self.create(self.image(root_device_name="/dev/vda"))
        assert self.defined[0].xpath("//disk/target/@dev")[0] == "xvda"
        self.delete(server)

    def test_scsi_disk_is_named_so(self):
        self.start(XEN)
        server = self.create(self.image(hw_disk_bus="scsi"))
        libvirts_schema().assertValid(self.defined[0])
        assert self.defined[0].xpath("//disk/target/@dev") == ["sda", "xvdb"]
        self.delete(server)

    def test_images_model_is_emulated_except_in_a_hot_plug(self):
        self.start(XEN)
        first, second = self.make_port(), self.make_port()
        server = self.create(self.image(hw_vif_model="e1000"), port=first)
        self._attach_interface(server, second["id"])
        assert self.nic(first).element.xpath("model/@type") == ["e1000"]
        assert self.nic(second).element.xpath("model/@type") == ["netfront"]
        self._detach_interface(server, second["id"])
        assert self.macs_of(server) == [first["mac_address"]]
        self.delete(server)

    def test_nic_that_an_earlier_release_defined_can_be_detached(self):
        self.start(XEN)
        port = self.make_port()
        with mock.patch.object(vif_driver, "_use_our_script"):
            server = self.create(port=port)
        assert self.nic(port).element.find("virtualport") is not None
        self.bind(port)
        self.restart_changing_nothing(XEN)
        self._detach_interface(server, port["id"])
        assert self.macs_of(server) == []
        self.delete(server)

    def test_placement_gets_the_memory_that_xen_can_give(self):
        def offered():
            self._run_periodics()
            provider = self.compute_rp_uuids["alpha"]
            memory = self._get_provider_inventory(provider)["MEMORY_MB"]
            assert memory["allocation_ratio"] == 1
            return memory["total"] - memory["reserved"]

        self.flags(ram_allocation_ratio=1.5)
        self.start(XEN)
        free = self.connection(self.alpha).getFreeMemory() // 2**20
        empty = offered()
        assert 0.95 * free < empty < 0.975 * free
        server = self.create()
        assert 0 <= offered() - empty < 0.05 * 512
        self.delete(server)
        self.flags(reserved_host_memory_mb=xen.DOM0_MB + free - 512)
        assert offered() == 512

    def test_traits_claim_nothing_of_qemus(self):
        self.start(XEN)
        traits = self._get_provider_traits(self.compute_rp_uuids["alpha"])
        assert set(traits) - {"HW_CPU_HYPERTHREADING", "OWNER_NOVA"} == {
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
        }


CATALOGUE = {
    "architecture": "x86_64",
    "hypervisor_type": "qemu",
    "hw_disk_bus": "scsi",
    "hw_rng_model": "virtio",
    "hw_scsi_model": "virtio-scsi",
    "hw_watchdog_action": "reset",
}
FOR_OLD_XEN = {
    "auto_disk_config": "True",
    "hw_cdrom_bus": "xen",
    "hw_disk_bus": "xen",
    "hw_video_model": "xen",
    "hw_vif_model": "netfront",
    "hypervisor_type": "xen",
    "ipxe_boot": "True",
    "vm_mode": "hvm",
    "xenapi_device_id": "2",
}
FOR_KVM = {
    "hw_boot_menu": "True",
    "hw_cdrom_bus": "sata",
    "hw_cpu_sockets": "1",
    "hw_disk_bus": "virtio",
    "hw_input_bus": "usb",
    "hw_machine_type": "q35",
    "hw_pmu": "True",
    "hw_qemu_guest_agent": "yes",
    "hw_time_hpet": "True",
    "hw_video_model": "qxl",
    "hw_video_ram": "64",
    "hw_vif_model": "virtio",
    "hw_vif_multiqueue_enabled": "True",
    "os_require_quiesce": "yes",
}
FLAVOR_HINTS = {
    "hw:boot_menu": "true",
    "hw:cpu_cores": "1",
    "hw:mem_page_size": "small",
    "hw:serial_port_count": "2",
    "hw:vif_multiqueue_enabled": "true",
    "hw:watchdog_action": "reset",
    "hw_rng:rate_bytes": "100",
}


class TestPreferences(xen.OnXen):
    def setUp(self):
        super().setUp()
        self.flags(enabled=True, group="vnc")
        self.start(XEN)

    def assert_gets_xens_hardware(self, properties, disk="xvda", **fields):
        """Boot, reboot and attach a NIC, which each read the properties."""
        self.defined.clear()
        port, second = self.make_port(), self.make_port()
        server = self.create(
            self.image(**properties), port=port, config_drive=True, **fields
        )
        self.hard_reboot(server)
        self._attach_interface(server, second["id"])
        self.bind(port)
        self.assert_works(port, interim=True)
        assert len(self.defined) >= 2
        for domain in self.defined:
            libvirts_schema().assertValid(domain)
            assert domain.xpath("os/type/@machine") == ["xenfv"]
            assert domain.xpath("//disk/target/@dev") == [disk, "xvdb"]
            assert domain.xpath("//video/model/@type") == ["cirrus"]
            assert domain.xpath("//input/@type") == ["tablet"]
            assert not domain.xpath("//interface/model | //disk/address")
            assert not domain.xpath("//bootmenu | //timer | //memoryBacking")
            assert "virtio" not in etree.tostring(
                domain.find("devices"), encoding="unicode"
            )
        self.delete(server)

    def test_an_image_of_a_public_catalogue(self):
        self.assert_gets_xens_hardware(CATALOGUE, disk="sda")
        log = self.stdlog.logger.output
        (line,) = (x for x in log.splitlines() if "On Xen the guest" in x)
        assert "no watchdog card for the image's hw_watchdog_action" in line
        assert "hw_disk_bus" not in line

    def test_an_image_of_an_old_xen_cloud(self):
        self.assert_gets_xens_hardware(FOR_OLD_XEN)

    def test_an_image_and_a_flavor_that_are_tuned_for_kvm(self):
        flavor = self._create_flavor(ephemeral=0, extra_spec=FLAVOR_HINTS)
        self.assert_gets_xens_hardware(FOR_KVM, flavorRef=flavor)

    def test_a_rebuild_to_an_old_xen_image(self):
        server = self.create()
        self.act(server, "rebuild", {"imageRef": self.image(**FOR_OLD_XEN)})
        self.hard_reboot(server)
        self.delete(server)


def test_the_table_has_every_property_of_this_nova():
    names = {*image_meta.ImageMetaProps.fields} | {
        validator.name.replace(":", "_").partition(".")[0]
        for module in (hw, hw_rng, hw_video)
        for validator in module.register()
    }
    about_hardware = {name for name in names if name.startswith("hw_")}
    # An older nova lacks some.
    assert about_hardware <= {
        name for name in property_table.RULES if name.startswith("hw_")
    }


class TestRefusedBoots(xen.OnXen):
    def assert_refused(self, words, **fields):
        server = self.create(status="ERROR", **fields)
        assert words in server["fault"]["message"]
        assert self.defined == []
        assert self.files() == {}
        self.assert_nothing_left_on()
        self._delete_server(server)

    def test_images_property_is_named(self):
        self.start(XEN)
        for name, value in {
            "hw_firmware_type": "uefi",
            "hw_numa_nodes": "1",
            "img_hide_hypervisor_id": "True",
        }.items():
            image = self.image(**{name: value})
            self.assert_refused(f"image's {name}={value}", image=image)
        self.assert_refused("disk_format=iso", image=self.image("iso"))

    def test_flavors_property_is_named(self):
        self.start(XEN)
        for name, value in {
            "hw:mem_page_size": "large",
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

    def test_config_drive_after_four_disks_is_refused(self):
        self.start(XEN)
        self.flags(max_local_block_devices=-1)
        image = self.image()
        blank = {
            "source_type": "blank",
            "destination_type": "local",
            "volume_size": 1,
            "boot_index": -1,
        }
        self.assert_refused(
            "room for a config drive beside 3 disks",
            flavorRef=self._create_flavor(ephemeral=2, swap=64),
            block_device_mapping_v2=[xen.root_disk(image), blank, blank],
            image=image,
            config_drive=True,
        )

    def test_port_that_no_bridge_can_carry_is_refused(self):
        self.start(XEN)
        port = self.vhost_user_port()
        server = self.create(status="ERROR", port=port)
        # Another host may be able to, so nova goes on to look for one.
        assert "Exhausted all hosts" in server["fault"]["message"]
        self.assert_owner_reads(server, f"Xen cannot use port {port['id']}")
        assert self.files() == {}
        self.assert_nothing_left_on()


class TestStartUp(xen.OnXen):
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

    def test_host_without_our_script(self):
        self.patch_in(
            f"{host.script_status.__name__}.is_installed", lambda: False
        )
        assert "run 'xenbridge install'" in self.refusal()

    def test_libvirt_without_xen(self):
        error = host.libvirt_host.libvirt.libvirtError("no driver")
        host.XenHost._connect.side_effect = error
        assert "will not open xen:///system (no driver)" in self.refusal()

    def test_every_contradicting_option_is_named(self):
        self.flags(virt_type="lxc", images_type="lvm", group="libvirt")
        self.flags(enabled=True, group="serial_console")
        assert (
            "[libvirt] virt_type, [libvirt] images_type, [serial_console] "
            "enabled:"
        ) in self.refusal()

    def test_what_installers_write_for_kvm_is_replaced(self):
        uri = "qemu+tcp://192.0.2.1/system"
        self.flags(virt_type="kvm", connection_uri=uri, group="libvirt")
        self.flags(enabled=True, group="spice")
        self.start(XEN)
        self.delete(self.create())
        assert self.computes["alpha"].driver._uri() == "xen:///system"
        assert self.defined[0].xpath("//graphics[@type='spice']") == []

    def test_missing_hook_is_named(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(libvirt_driver.LibvirtDriver, "_detach_sync")
            assert "lacks LibvirtDriver._detach_sync:" in self.refusal()

    def test_missing_argument_of_a_guarded_method_is_named(self):
        def renamed(manager, context, server, rescue_image_ref=None):
            pass

        self.patch_in(
            "nova.compute.manager.ComputeManager._get_rescue_image", renamed
        )
        assert (
            "lacks the argument instance of ComputeManager._get_rescue_image:"
        ) in self.refusal()


def last_words(*command):
    """Return the one line with which a program gives up."""
    done = subprocess.run(
        command,
        env=os.environ | {"PYTHONWARNINGS": "ignore"},
        capture_output=True,
        text=True,
    )
    lines = (done.stdout + done.stderr).splitlines()
    (error,) = (line for line in lines if " INFO " not in line)
    assert done.returncode == 1
    return error


def test_a_refused_option_is_named_with_its_file(tmp_path):
    config = tmp_path / "nova-compute.conf"
    config.write_text("[libvirt]\nimages_type = lvm\n")
    assert f"[libvirt] images_type in {config}:" in last_words(
        sys.executable, "-c", LOAD_THE_DRIVER, "--config-file", config
    )


def test_a_later_file_that_overrides_the_xen_driver_is_named(tmp_path):
    first, later = tmp_path / "nova.conf", tmp_path / "nova-compute.conf"
    first.write_text(
        f"[DEFAULT]\ncompute_driver = {XEN}\ntransport_url = fake:/\n"
    )
    later.write_text(f"[DEFAULT]\ncompute_driver={cloud.STOCK}\n")
    assert f"but {later} sets it again" in last_words(
        "nova-compute", "--config-file", first, "--config-file", later
    )


def test_host_without_xen_gets_one_line():
    assert "cannot start: this host is not running Xen" in last_words(
        sys.executable, "-c", LOAD_THE_DRIVER
    )


def test_every_override_is_in_the_start_up_check(monkeypatch):
    from os_vif_xenbridge.nova import hooks, libvirt
    from os_vif_xenbridge.nova.xen import driver, moves

    stand_in = mock.Mock()
    monkeypatch.setattr(hooks.guest, "libvirt", stand_in)
    checked = {
        name
        for _, names in hooks._hooks(stand_in) + hooks._xen_hooks(stand_in)
        for name in names.split()
    }
    for ours in (
        libvirt.LibvirtDriver,
        driver.XenDriver,
        moves.Moves,
        host.XenHost,
        vif_driver.XenVIFDriver,
    ):
        stock = next(c for c in ours.__mro__ if c.__module__[:5] == "nova.")
        overridden = vars(ours).keys() & dir(stock)
        assert {n for n in overridden if n[:2] != "__"} <= checked

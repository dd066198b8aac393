# SPDX-License-Identifier: Apache-2.0
"""Nova's fake libvirt, answering as libvirt's Xen driver does."""

import pathlib
import time
from unittest import mock
import uuid

import fixtures
from lxml import etree
from nova.tests import fixtures as nova_fixtures
from nova.tests.fixtures import libvirt as fakelibvirt

from os_vif_xenbridge.install import script_status
from os_vif_xenbridge.nova.xen import host
from tests.nova import cloud, libxl

XEN = "xenbridge.XenDriver"
XEN_4_17 = 4_017_000
# The fake host has 16 TB.
DOM0_MB = 2**22


def directory_of(instance_uuid):
    return pathlib.Path(cloud.CONF.instances_path, instance_uuid)


def root_disk(image):
    return {
        "uuid": image,
        "source_type": "image",
        "destination_type": "local",
        "boot_index": 0,
    }


def _create_disk(driver, context, instance, *args, suffix="", **kwargs):
    """Stand in for nova's own, with a file that names its image."""
    directory = directory_of(instance.uuid)
    is_new = not directory.exists()
    directory.mkdir(exist_ok=True)
    (directory / f"disk{suffix}").write_text(instance.image_ref)
    return is_new, is_new


class OnXen(cloud.Cloud):
    domain_class = libxl.Domain

    def setUp(self):
        super().setUp()
        self.useFixture(nova_fixtures.PrivsepFixture())
        scratch = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.guest_types = scratch / "capabilities"
        self.guest_types.write_text("xen-3.0-x86_64 hvm-3.0-x86_64\n")
        self.patch_in(f"{host.__name__}._GUEST_TYPES", self.guest_types)
        self.patch_in(f"{host.__name__}.XenHost._connect", mock.Mock())
        self.patch_in(f"{script_status.__name__}.is_installed", lambda: True)
        self.patch_in(
            f"{fakelibvirt.__name__}.VIR_MIGRATE_PAUSED", libxl.MIGRATE_PAUSED
        )
        driver = "nova.virt.libvirt.LibvirtDriver"
        self.patch_in(f"{driver}._create_image", _create_disk)
        self.patch_in(f"{driver}._create_configdrive", mock.Mock())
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
        # A test may start the driver for KVM on this connection too.
        qemus = connection.getVersion()
        connection.getVersion = lambda: (
            XEN_4_17 if cloud.CONF.compute_driver == XEN else qemus
        )
        is_xen = cloud.CONF.compute_driver == XEN
        connection.getType = lambda: "Xen" if is_xen else "QEMU"

        def free_memory():
            running = filter(lambda d: d.isActive(), connection._vms.values())
            held_mb = DOM0_MB + sum(d.info()[2] // 1024 for d in running)
            return (connection.getInfo()[1] - held_mb) * 2**20

        connection.getFreeMemory = free_memory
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

    def files(self):
        top = pathlib.Path(cloud.CONF.instances_path)
        return {
            str(path.relative_to(top)): path.is_file() and path.read_text()
            for path in top.glob("*-*/**/*")
        }

    def domain(self, server):
        return self.connection(self.alpha).lookupByUUIDString(server["id"])

    def vhost_user_port(self):
        port = self.make_port(vhostuser_socket="/x", vhostuser_mode="server")
        port["binding:vif_type"] = "vhostuser"
        return port

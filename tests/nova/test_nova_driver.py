# SPDX-License-Identifier: Apache-2.0
"""The driver's start-up checks, its faults, and the less usual VIFs."""

import contextlib
import pathlib
import threading
import time
from unittest import mock

from nova import context, exception, objects
from nova.network import model
from nova.virt import driver as virt_driver
from nova.virt import fake
from nova.virt.libvirt import config as libvirt_config
from nova.virt.libvirt import vif as libvirt_vif
import os_vif
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.nova import vif_driver
from tests.nova import cloud

PORT_ID = "3f2a9c1e-7b4d-4e8a-9c55-0d1e2f3a4b5c"


def load(name):
    return virt_driver.load_compute_driver(fake.FakeVirtAPI(), name)


@contextlib.contextmanager
def without(owner, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(owner, name)
        yield


class TestStartUp(cloud.Cloud):
    def test_every_missing_hook_is_named(self):
        with (
            without(libvirt_vif.LibvirtGenericVIFDriver, "unplug"),
            without(libvirt_vif.os_vif_util, "nova_to_osvif_vif"),
            pytest.raises(exception.InternalError) as raised,
        ):
            self.start(cloud.ON)
        assert (
            "lacks LibvirtGenericVIFDriver.unplug, "
            "nova.network.os_vif_util.nova_to_osvif_vif:"
        ) in str(raised.value)

    def test_missing_field_of_the_xml_is_named(self):
        real = libvirt_config.LibvirtConfigGuestInterface.__init__

        def forgetful(interface):
            real(interface)
            del interface.vporttype

        self.patch_in(
            "nova.virt.libvirt.config.LibvirtConfigGuestInterface.__init__",
            forgetful,
        )
        with pytest.raises(
            exception.InternalError,
            match=r"lacks LibvirtConfigGuestInterface\.vporttype:",
        ):
            load(cloud.ON)

    def test_nova_that_has_no_managed_field_is_accepted(self):
        real = libvirt_config.LibvirtConfigGuestInterface.__init__

        def older(interface):
            real(interface)
            vars(interface).pop("managed", None)

        self.patch_in(
            "nova.virt.libvirt.config.LibvirtConfigGuestInterface.__init__",
            older,
        )
        self.start(cloud.ON)
        server, port = self.boot()
        self.assert_works(port, interim=True)
        self.delete(server)

    def test_bad_option_is_named(self):
        self.flags(ovsdb_connection="6640", group="os_vif_xenbridge")
        with pytest.raises(
            exceptions.InvalidOptionError, match="ovsdb_connection: '6640'"
        ):
            self.start(cloud.ON)


class TestFaults(cloud.Cloud):
    def test_conflict_on_one_port_does_not_stop_nova_compute(self):
        self.start(cloud.ON)
        troubled, port = self.boot()
        sound, other_port = self.boot()
        self.alpha.ovs.vsctl(
            *("add-port", "br-int", "rival", "--", "set", "Interface"),
            *("rival", "type=internal", f"external_ids:iface-id={port['id']}"),
        )

        self.start(cloud.ON)
        assert self.api.get_server(troubled["id"])["status"] == "ERROR"
        assert self.api.get_server(sound["id"])["status"] == "ACTIVE"
        assert f"Cannot plug port {port['id']}" in self.stdlog.logger.output
        self.assert_reachable(port)
        self.assert_reachable(other_port)
        self.alpha.ovs.vsctl("del-port", "rival")
        self.delete(troubled, sound)

    def test_fault_of_the_host_stops_it_and_puts_no_guest_in_error(self):
        self.start(cloud.ON)
        server, port = self.boot()
        connection = self.connection(self.alpha)
        nowhere = f"{self.alpha.ovs.connection}.absent"
        self.flags(
            ovsdb_connection=nowhere, timeout=1, group="os_vif_xenbridge"
        )
        with pytest.raises(exception.InternalError, match=nowhere):
            self.start(cloud.ON)
        assert self.api.get_server(server["id"])["status"] == "ACTIVE"

        self.flags(
            ovsdb_connection=self.alpha.ovs.connection,
            timeout=30,
            group="os_vif_xenbridge",
        )
        self.start(cloud.ON, connection=connection)
        self.assert_works(port, interim=True)
        self.delete(server)

    def test_a_plug_that_waits_holds_up_no_other_thread(self):
        """Under eventlet, a blocking call would stop this test too."""
        self.start(cloud.ON)
        ovs, plug, began = self.alpha.ovs, os_vif.plug, threading.Event()
        self.patch_in("os_vif.plug", lambda *args: began.set() or plug(*args))
        server, _ = self.boot()
        for obstacle in (
            lambda port: ovs.vswitchd.frozen(),
            lambda port: ovs.server.frozen(),
            lambda port: self.plugin_host().locked(port["id"]),
        ):
            port = self.make_port()
            attach = threading.Thread(
                target=self._attach_interface, args=(server, port["id"])
            )
            began.clear()
            with obstacle(port):
                attach.start()
                began.wait(60)
                time.sleep(0.5)
                assert attach.is_alive()
            attach.join()
            self.bind(port)
            self.assert_works(port, interim=True)
        self.delete(server)

    @staticmethod
    def plugin_host():
        return os_vif._EXT_MANAGER["xenbridge"].obj.host

    def test_guest_that_fails_to_start_leaves_nothing(self):
        self.start(cloud.ON)
        seen = []

        def fail(domain, flags):
            seen.extend(self.alpha.ovs.carriers(port["id"]))
            raise RuntimeError("no memory")

        self.patch_in("tests.nova.domains.Domain.createWithFlags", fail)
        port = self.make_port()
        self._create_server(
            networks=[{"port": port["id"]}], expected_state="ERROR"
        )
        assert len(seen) == 1
        self.assert_nothing_left_on()

    def test_live_migration_needs_neutrons_binding_api(self):
        self.start(cloud.ON)
        self.start(cloud.STOCK, self.beta)
        server, port = self.boot()
        with mock.patch(
            "nova.network.neutron.API.has_port_binding_extension",
            return_value=False,
        ):
            body = {"host": self.beta.name, "block_migration": "auto"}
            self.api.api_post(
                f"/servers/{server['id']}/action",
                {"os-migrateLive": body},
                check_response_status=[202, 400, 500],
            )
        assert "binding-extended" in self.stdlog.logger.output
        self.assert_works(port, interim=True)
        self.delete(server)


class TestDeviceNames(cloud.Cloud):
    def boot_as_the_first_release_did(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                vif_driver.VIFDriver, "_device_name", lambda *args: None
            )
            server, port = self.boot()
        assert self.nic(port).device.name.startswith("vnet")
        return server, port

    def test_guest_defined_without_a_name_can_lose_its_nic(self):
        self.start(cloud.ON)
        server, port = self.boot_as_the_first_release_did()
        self._detach_interface(server, port["id"])
        assert self.macs_of(server) == []
        self.assert_nothing_left_on()

    def test_guest_defined_without_a_name_gets_one_as_it_migrates(self):
        self.start(cloud.ON)
        self.start(cloud.ON, self.beta)
        server, port = self.boot_as_the_first_release_did()
        self.move(server, port, self.alpha, self.beta, interim=True)
        name = self.nic(port, self.beta).device.name
        assert name == "x" + port["id"].replace("-", "")[:10]
        self._detach_interface(server, port["id"])
        self.assert_nothing_left_on()


class TestOtherVifs(cloud.Cloud):
    def test_sriov_and_vhost_user_go_their_usual_way(self):
        self.start(cloud.ON)
        ours = self.computes[self.alpha.name].driver.vif_driver
        stock = libvirt_vif.LibvirtGenericVIFDriver(ours.host)
        server = self._create_server(networks="none")
        instance = objects.Instance.get_by_uuid(
            context.get_admin_context(), server["id"]
        )
        socket = {"vhostuser_socket": "/run/vhu", "vhostuser_mode": "server"}
        for fields in (
            {"type": "hw_veb", "vnic_type": "direct", "details": {"vlan": 5}},
            {"type": "ovs", "vnic_type": "direct", "details": {}},
            {"type": "vhostuser", "details": socket},
            {
                "type": "vhostuser",
                "details": {**socket, "vhostuser_ovs_plug": True},
            },
        ):
            vif = model.VIF(
                id=PORT_ID,
                address="fa:16:3e:00:00:0a",
                network=model.Network(id=PORT_ID, bridge="br-int"),
                profile={"pci_slot": "0000:81:00.1"},
                **fields,
            )
            assert self._doings(ours, instance, vif) == self._doings(
                stock, instance, vif
            )
        self.delete(server)

    def _doings(self, vif_driver, instance, vif):
        """There is no such hardware here, so stop at os-vif's door."""
        with (
            mock.patch("os_vif.plug") as plug,
            mock.patch("os_vif.unplug") as unplug,
        ):
            vif_driver.plug(instance, vif)
            vif_driver.unplug(instance, vif)
        interface = vif_driver.get_config(
            instance, vif, instance.image_meta, instance.flavor, "kvm"
        )
        calls = plug.mock_calls + unplug.mock_calls
        return interface.to_xml(), [repr(call) for call in calls]

    def test_port_for_which_neutron_wants_a_tap_made_gets_none(self):
        self.start(cloud.ON)
        server, port = self.boot(ovs_create_tap=True)
        self.assert_works(port, interim=True)
        assert self.nic(port).element.find("target").attrib == {
            "dev": naming.guest_device_name(port["id"])
        }
        assert f"tap{port['id'][:11]}" not in self.alpha.links()
        self.delete(server)

    def test_trunk_port_is_put_on_the_trunks_bridge(self):
        self.start(cloud.ON)
        server, port = self.boot(bridge_name="tbr-0a1b2c3d-4")
        (uplink,) = self.alpha.ovs.carriers(port["id"])
        assert self.alpha.ovs.ports("tbr-0a1b2c3d-4") == [uplink]
        self.delete(server)


class TestOtherOperations(cloud.Cloud):
    def test_rescue_which_plugs_nothing_keeps_each_wiring(self):
        self.start(cloud.STOCK)
        old, old_port = self.boot()
        self.start(cloud.ON)
        new, new_port = self.boot()
        for server in (old, new):
            pathlib.Path(cloud.CONF.instances_path, server["id"]).mkdir()
            self.act(server, "rescue", {}, status="RESCUE")
        self.assert_works(old_port, interim=False)
        self.assert_works(new_port, interim=True)
        self.delete(old, new)

    def test_cold_migration_takes_the_wiring_of_the_destination(self):
        self._have_no_disks()
        self.start(cloud.ON)
        self.start(cloud.STOCK, self.beta)
        server, port = self.boot()
        self.act(server, "migrate", status="VERIFY_RESIZE")
        self.bind(port, self.beta)
        self.assert_works(port, self.beta, interim=False)
        self.assert_nothing_left_on(self.alpha)

        self.act(server, "revertResize")
        self.bind(port)
        self.assert_works(port, interim=True)
        self.assert_nothing_left_on(self.beta)
        self.delete(server)

    def test_resize_on_one_host(self):
        self._have_no_disks()
        self.flags(allow_resize_to_same_host=True)
        self.start(cloud.ON)
        server, port = self.boot()
        self.act(server, "resize", {"flavorRef": "2"}, status="VERIFY_RESIZE")
        self.bind(port)
        self.act(server, "confirmResize")
        self.assert_works(port, interim=True)
        self.delete(server)

    def _have_no_disks(self):
        """Leave nova's own migrate_disk_and_power_off nothing to copy."""
        driver = "nova.virt.libvirt.LibvirtDriver"
        self.patch_in(f"{driver}._get_instance_disk_info", lambda *args: [])
        self.patch_in(f"{driver}._is_path_shared_with", lambda *args: True)
        self.patch_in("os.rename", lambda *args: None)

    def test_neutron_is_reminded_of_the_port_after_each_live_migration(self):
        self.start(cloud.ON)
        self.start(cloud.ON, self.beta)
        server, port = self.boot()
        seen, update = [], self.neutron.update_port

        def note_bindings(port_id, body):
            if body == {"port": {}}:
                seen.append(list(self.neutron._port_bindings[port_id]))
            return update(port_id, body)

        self.neutron.update_port = note_bindings
        self.live_migrate(server, self.alpha, self.beta, succeeds=False)
        self.move(server, port, self.alpha, self.beta, interim=True)
        # The agent would skip a port that still had a second binding.
        assert seen == [[self.alpha.name], [self.beta.name]]
        self.delete(server)

    def test_words_of_a_live_migration_are_stored_nowhere(self):
        self.start(cloud.ON)
        self.start(cloud.ON, self.beta)
        server, _ = self.boot()
        self.live_migrate(server, self.alpha, self.beta)
        instance = objects.Instance.get_by_uuid(
            context.get_admin_context(), server["id"]
        )
        stored = instance.get_network_info(), self.neutron._port_bindings
        assert instance.host == self.beta.name
        assert "xenbridge" not in repr(stored)
        self.delete(server)

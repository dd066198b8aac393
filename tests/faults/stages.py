# SPDX-License-Identifier: Apache-2.0
"""A host with two tenants and a bystander, for each wiring."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import time

from os_vif_xenbridge import backend, host, vifs
from os_vif_xenbridge.testing import (
    certificates,
    commands,
    guests,
    loading,
    openvswitch,
    ports,
)
from tests.faults import watcher
from tests.support import processes, proxy
from tests.support.xapi import dom0, fake, servers

VLANS = (3, 4)
PROBE_SECONDS = 1
"""The least that ovsdb-server accepts."""


@dataclasses.dataclass
class Seat:
    """A port, and the devices of its guest if that is running."""

    number: int
    vlan: int
    fields: dict
    devices: list = dataclasses.field(default_factory=list)

    @property
    def port(self):
        return ports.port(self.number, **self.fields)

    def but(self, **fields):
        return dataclasses.replace(self, fields=self.fields | fields)


class Stage:
    """An OVS interim bridge with a patch link. Subclasses vary it."""

    kind = "ovs"
    link_type = "patch"
    uses_ovs = True
    uses_netlink = False

    def __init__(self, **options):
        self.options = {"link_type": self.link_type, **options}
        self.seconds_for = {}
        """How long the latest call of each verb took."""
        self._domids = itertools.count(1)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._start_services(stack)
            self.host = host.Host(loading.settings(**self.options))
            stack.callback(self.host.close)
            self.config_file = loading.write_config(
                self.ovs.directory / "nova.conf", **self.options
            )
            self.watcher = stack.enter_context(watcher.Watcher())
            self._seat_bystander()
            self.seats = [self.seat(n, v) for n, v in enumerate(VLANS, 1)]
            self._bare = self.contents()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @functools.cached_property
    def second_process(self):
        return self._stack.enter_context(processes.Worker(self.config_file))

    def _start_services(self, stack):
        managers = "--remote=db:Open_vSwitch,Open_vSwitch,manager_options"
        self.ovs = stack.enter_context(openvswitch.OpenVSwitch([managers]))
        self.ovs.add_integration_bridge()
        probed = self.ovs.directory / "probed.sock"
        self.ovs.vsctl(
            *("--id=@m", "create", "Manager", f'target="punix:{probed}"'),
            f"inactivity_probe={PROBE_SECONDS * 1000}",
            *("--", "set", "Open_vSwitch", ".", "manager_options=@m"),
        )
        self.proxy = stack.enter_context(proxy.Proxy(f"unix:{probed}"))
        self.options["ovsdb_connection"] = self.proxy.connection

    def _seat_bystander(self):
        seat = self.seat(99, VLANS[0])
        self.call("plug", seat)
        self.routers = {vlan: self._router(vlan) for vlan in VLANS}
        self._bind(seat)
        for vlan, router in self.routers.items():
            self.watcher.add(router, vlan)
        self.start_guest(seat)
        self.watcher.guard(seat.devices[0], self.routers[seat.vlan])

    def seat(self, number, vlan):
        return Seat(number, vlan, {"kind": self.kind, "mtu": 1500})

    def call(self, verb, seat, timeout=30):
        # One Host throughout, so that its connections carry their past.
        self.host.settings = dataclasses.replace(
            self.host.settings, timeout=timeout
        )
        port = seat.port
        nic = vifs.wiring_for(port.vif, port.instance, self.host.settings)
        started = time.monotonic()
        if verb == "plug":
            self.host.plug(nic)
        else:
            self.host.unplug(
                backend.Target(nic.port_id, nic.kind, nic.instance_id)
            )
        self.seconds_for[verb] = time.monotonic() - started

    def start_guest(self, seat):
        seat.devices = self._boot(seat.port)
        for device in seat.devices:
            self.watcher.add(device, seat.vlan)

    def start_guest_on_br_int(self, seat):
        """As xl would, with no iface-id, and before neutron has a say."""
        port = seat.port
        seat.devices = guests.XenNic(
            next(self._domids), port.mac, None
        ).devices
        for device in seat.devices:
            self._put_on_br_int(device, port.instance.uuid, seat.vlan)

    def start_twin(self, seat):
        """Start a guest of the other tenant's, with the seat's MAC address."""
        (vlan,) = set(VLANS) - {seat.vlan}
        twin = guests.Device(f"vif{next(self._domids)}.0", seat.port.mac)
        self._put_on_br_int(twin, "another VM", vlan)
        return twin

    def stop_twin(self, twin):
        self.watcher.drop(twin)
        self._halt(None, [twin])

    def _put_on_br_int(self, device, vm, vlan):
        self.ovs.vsctl(
            *("add-port", "br-int", device.name, f"tag={vlan}", "--"),
            *("set", "Interface", device.name),
            f'external_ids:attached-mac="{device.mac}"',
            f'external_ids:xen-vm-uuid="{vm}"',
        )
        self.watcher.add(device, vlan)

    def stop_guest(self, seat):
        devices, seat.devices = seat.devices, []
        for device in devices:
            self.watcher.drop(device)
        if devices:
            self._halt(seat.port, devices)

    def drop_tap(self, seat):
        """Play a guest that loads its PV drivers."""
        tap = seat.devices.pop()
        self.watcher.drop(tap)
        self._unplug_emulated(tap)

    def settle(self):
        """Wait for the services to finish what a fault held up."""
        self.ovs.await_vswitchd()

    def contents(self):
        """Return the name of every row and device on the host."""
        rows = self.ovs.configuration().items()
        names = [row.get("name", row_id) for row_id, row in rows]
        return sorted(names + os.listdir("/sys/class/net"))

    def require_bare(self):
        assert self.contents() == self._bare

    def require_confirmed(self, seat):
        """ovs-vswitchd has taken up each of the port's own rows."""
        rows = self.ovs.rows("Interface")
        own = [row for row in rows if seat.port.id[:11] in row["name"]]
        assert own
        assert [r["name"] for r in own if r["ofport"] in ([], -1)] == []

    def require_working(self, seat):
        """Once neutron has done its part, each device passes frames."""
        self._bind(seat)
        if not seat.devices:
            self.start_guest(seat)
        for device in seat.devices:
            self.watcher.require_path(device, self.routers[seat.vlan])

    def require_invariants(self):
        for seat in self.seats:
            assert len(self.ovs.carriers(seat.port.id)) <= 1
        self.watcher.require_no_harm()

    def _router(self, vlan):
        return guests.neighbour(self.ovs, vlan, f"10.0.{vlan}.1")

    def _bind(self, seat):
        self.ovs.bind(seat.port.id, seat.vlan)

    def _boot(self, port):
        return guests.start(self.ovs, port, next(self._domids)).devices

    def _halt(self, port, devices):
        vif = devices[0].name
        for row in (vif, vif.replace("vif", "tap")):
            self.ovs.vsctl("--if-exists", "del-port", row)
        for device in devices:
            device.vanish()

    def _unplug_emulated(self, tap):
        tap.vanish()


class VethStage(Stage):
    link_type = "veth"
    uses_netlink = True


class HybridStage(Stage):
    kind = "hybrid"
    uses_netlink = True


class LinuxBridgeStage(Stage):
    kind = "linuxbridge"
    uses_ovs = False
    uses_netlink = True

    def seat(self, number, vlan):
        seat = super().seat(number, vlan)
        seat.fields["bridge"] = f"brq{vlan}"
        return seat

    def _router(self, vlan):
        bridge = f"brq{vlan}"
        if bridge not in os.listdir("/sys/class/net"):
            commands.run("ip", "link", "add", bridge, "up", "type", "bridge")
        router = guests.Device(f"router{vlan}", f"02:00:00:00:00:{vlan:02x}")
        router.enslave(bridge)
        return router

    def _bind(self, seat):
        """The agent would find the port on its bridge already."""

    def require_confirmed(self, seat):
        printed = commands.run(
            "ip", "-j", "link", "show", seat.port.vif.vif_name
        )
        (link,) = json.loads(printed)
        assert link["master"] == seat.fields["bridge"]
        assert "LOWER_UP" in link["flags"]


class XapiStage(Stage):
    def _start_services(self, stack):
        super()._start_services(stack)
        self.xapi = fake.FakeXapi()
        self._dom0 = dom0.Dom0(self.ovs)
        self._member = self.xapi.add_host("xcp1", self._dom0)
        self._vms = {}
        authority = certificates.Authority(self.ovs.directory)
        self.options |= stack.enter_context(
            servers.https(self.xapi, self._member, authority)
        )

    def seat(self, number, vlan):
        seat = super().seat(number, vlan)
        port = seat.port
        instance = port.instance
        self._vms[port.id] = self.xapi.add_vm(instance.name, instance.uuid)
        return seat

    def settle(self):
        super().settle()
        # XAPI answers this only after the requests before it.
        self.xapi.session().xenapi.session.logout()
        # A killed ovs-vswitchd orphans the device of a bridge that is deleted
        # meanwhile, which the plugin cannot reach from another machine. The
        # kernel datapath of a real dom0 drops it at the restart.
        for seat in self.seats:
            if (name := seat.port.bridge) not in self.ovs.bridges():
                commands.run("ip", "link", "delete", name, check=False)

    def contents(self):
        records = [*self.xapi.networks, *self.xapi.vifs]
        return super().contents() + sorted(records)

    def _boot(self, port):
        self.xapi.start(self._vms[port.id], self._member)
        devices = self._dom0.devices(port.mac)
        assert len(devices) == 2, "the VM does not have exactly one VIF"
        return devices

    def _halt(self, port, devices):
        self.xapi.shut_down(self._vms[port.id])

    def _unplug_emulated(self, tap):
        self._dom0.load_pv_drivers(tap.mac)


STAGES = {
    "patch": Stage,
    "veth": VethStage,
    "hybrid": HybridStage,
    "linuxbridge": LinuxBridgeStage,
    "xapi": XapiStage,
}

# SPDX-License-Identifier: Apache-2.0
"""What the fake XAPI does on a host: on paper, or to Open vSwitch."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge.testing import guests, openvswitch


@dataclasses.dataclass(frozen=True)
class Backend:
    """Dom0's side of a VIF."""

    suffix: str
    """The ``<domid>.<device>`` in the names of its devices."""
    mac: str
    mtu: int
    bridge: str
    """Empty if the VIF is disabled."""
    external_ids: dict[str, str]


class PaperDom0:
    """Keeps only names, so it needs neither root nor a daemon."""

    def __init__(self) -> None:
        self.bridges: set[str] = set()
        self.plugged: dict[str, Backend] = {}
        """By the VIF's reference."""

    def has_bridge(self, name: str) -> bool:
        return name in self.bridges

    def add_bridge(
        self, name: str, network_uuid: str, fail_mode: str = "standalone"
    ) -> None:
        self.bridges.add(name)

    def delete_bridge(self, name: str) -> None:
        self.bridges.discard(name)

    def add_nics(self, bridge: str, nics: list[str]) -> None:
        """Put a NIC on a bridge, or several as a bond."""

    def reset(self) -> None:
        """Run ``ovs-vsctl emer-reset``."""

    def run_hooks(self, name: str, vm_uuid: str) -> tuple[int, str]:
        return 0, ""

    def set_running(self, vif: str, is_running: bool) -> None:
        """A device has a carrier only while its guest is connected."""

    def delete_bridge_if_bare(self, name: str) -> None:
        if all(nic.bridge != name for nic in self.plugged.values()):
            self.bridges.discard(name)

    def delete_bridges(self) -> None:
        self.bridges.clear()

    def plug(
        self, vif: str, backend: Backend, emulate: bool, is_early: bool = False
    ) -> None:
        """:param is_early: the guest's memory is still on its way here."""
        self.plugged[vif] = backend

    def move(self, vif: str, backend: Backend) -> None:
        self.plugged[vif] = backend

    def refilter(self, vif: str, backend: Backend) -> None:
        self.plugged[vif] = backend

    def unplug(self, vif: str) -> None:
        del self.plugged[vif]


class Dom0(PaperDom0):
    """Adds stand-in guests' devices to a real Open vSwitch."""

    def __init__(self, ovs: openvswitch.OpenVSwitch) -> None:
        super().__init__()
        self.ovs = ovs
        self._devices: dict[str, list[guests.Device]] = {}
        self._vanished: set[guests.Device] = set()

    def devices(self, mac: str) -> list[guests.Device]:
        """Return a NIC's vif, and then its tap if it has one."""
        return [
            device
            for devices in self._devices.values()
            for device in devices
            if device.mac.lower() == mac.lower()
            and device not in self._vanished
        ]

    def load_pv_drivers(self, mac: str) -> None:
        """Take a NIC's tap away. Its row stays until the VIF is unplugged."""
        for tap in self.devices(mac)[1:]:
            tap.vanish()
            self._vanished.add(tap)

    def has_bridge(self, name: str) -> bool:
        return name in self.ovs.bridges()

    def add_bridge(
        self, name: str, network_uuid: str, fail_mode: str = "standalone"
    ) -> None:
        self.ovs.vsctl(
            *("--may-exist", "add-br", name, "--", "set", "Bridge", name),
            *("datapath_type=netdev", f"fail_mode={fail_mode}"),
            f"external_ids:xs-network-uuids={network_uuid}",
        )

    def delete_bridge(self, name: str) -> None:
        self.ovs.vsctl("--if-exists", "del-br", name)

    def add_nics(self, bridge: str, nics: list[str]) -> None:
        if len(nics) == 1:
            self.ovs.vsctl("add-port", bridge, *nics)
        else:
            mode = "bond_mode=balance-slb"
            self.ovs.vsctl("add-bond", bridge, "bond0", *nics, mode)

    def reset(self) -> None:
        self.ovs.vsctl("emer-reset")

    def set_running(self, vif: str, is_running: bool) -> None:
        for device in self._devices[vif]:
            if device not in self._vanished:
                state = "up" if is_running else "down"
                device.guest.run("ip", "link", "set", "eth0", state)

    def devices_of(self, vm_uuid: str) -> list[guests.Device]:
        return [
            device
            for vif, devices in list(self._devices.items())
            if (nic := self.plugged.get(vif))
            and nic.external_ids["xs-vm-uuid"] == vm_uuid
            for device in devices
        ]

    def delete_bridge_if_bare(self, name: str) -> None:
        if self.has_bridge(name) and not self.ovs.ports(name):
            self.ovs.vsctl("del-br", name)

    def delete_bridges(self) -> None:
        for name in self.ovs.bridges():
            self.ovs.vsctl("del-br", name)

    def plug(
        self, vif: str, backend: Backend, emulate: bool, is_early: bool = False
    ) -> None:
        super().plug(vif, backend, emulate)
        self._devices[vif] = [
            guests.Device(
                prefix + backend.suffix,
                backend.mac,
                mtu=backend.mtu,
                host=self.ovs.namespace,
            )
            for prefix in (("vif", "tap") if emulate else ("vif",))
        ]
        if is_early:
            self.set_running(vif, False)
        self.refilter(vif, backend)

    def refilter(self, vif: str, backend: Backend) -> None:
        super().refilter(vif, backend)
        for device in self._devices[vif]:
            if backend.bridge:
                device.attach(self.ovs, backend.bridge, backend.external_ids)
            else:
                self.ovs.vsctl("--if-exists", "del-port", device.name)

    def move(self, vif: str, backend: Backend) -> None:
        """Move the vif. As under XAPI, the tap stays where it is."""
        super().move(vif, backend)
        device = self._devices[vif][0]
        device.attach(self.ovs, backend.bridge, backend.external_ids)

    def unplug(self, vif: str) -> None:
        super().unplug(vif)
        for device in self._devices.pop(vif):
            self.ovs.vsctl("--if-exists", "del-port", device.name)
            if device not in self._vanished:
                device.vanish()

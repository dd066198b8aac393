# SPDX-License-Identifier: Apache-2.0
"""Stand-ins for Xen guests: namespaces, with a veth for each device."""

from __future__ import annotations

from collections.abc import Mapping
import json
import subprocess
from typing import Any

from os_vif_xenbridge.testing import (
    commands,
    frames,
    namespaces,
    openvswitch,
    ports,
)


class Device:
    """A device in dom0, with the guest's side of it in a namespace.

    :param host: the namespace that plays dom0, if not the rig's own.
    """

    def __init__(
        self,
        name: str,
        mac: str,
        address: str | None = None,
        *,
        mtu: int = 1500,
        host: namespaces.Namespace | None = None,
    ) -> None:
        self.name = name
        self.mac = mac
        self.address = address
        self.guest = namespaces.Namespace()
        self._host = host
        self._make_veth(mtu)
        with self.guest.entered():
            namespaces.set_sysctl("ipv6/conf/eth0/disable_ipv6", 1)
            # Nothing on the userspace datapath would fill checksums in.
            commands.run("ethtool", "-K", "eth0", "tx", "off")
            commands.run("ip", "link", "set", "eth0", "up")
        if address:
            self.use(address)

    def _make_veth(self, mtu: int) -> None:
        with namespaces.entered(self._host):
            # Xen gives each of its devices in dom0 this same address.
            commands.run(
                *("ip", "link", "add", self.name, "mtu", mtu),
                *("address", "fe:ff:ff:ff:ff:ff", "type", "veth", "peer"),
                *("name", "eth0", "mtu", mtu, "address", self.mac),
                *("netns", self.guest.name),
            )
            # On the userspace datapath dom0's stack hears the device too.
            namespaces.set_sysctl(f"ipv6/conf/{self.name}/disable_ipv6", 1)
            commands.run("ip", "link", "set", self.name, "arp", "off", "up")

    def use(self, address: str) -> None:
        """Give the guest's side an address, on a /24."""
        self.address = address
        self.guest.run("ip", "addr", "replace", f"{address}/24", "dev", "eth0")

    def disuse(self) -> None:
        self.guest.run("ip", "addr", "flush", "dev", "eth0")

    def attach(
        self,
        ovs: openvswitch.OpenVSwitch,
        bridge: str,
        external_ids: Mapping[str, str] | None = None,
    ) -> None:
        """Join an OVS bridge, as Xen's hotplug scripts do."""
        ids = {"attached-mac": self.mac, **(external_ids or {})}
        ovs.vsctl(
            *("--if-exists", "del-port", self.name),
            *("--", "add-port", bridge, self.name),
            *("--", "set", "Interface", self.name),
            *(f"external_ids:{k}={json.dumps(v)}" for k, v in ids.items()),
        )

    def enslave(self, bridge: str) -> None:
        """Join a Linux bridge."""
        with namespaces.entered(self._host):
            commands.run("ip", "link", "set", self.name, "master", bridge)

    def vanish(self) -> None:
        """Delete the device. An OVS row for it stays, as under Xen."""
        with namespaces.entered(self._host):
            commands.run("ip", "link", "delete", self.name)

    def ping(self, address: str, count: int = 3, size: int = 56) -> int:
        """Return how many echoes came back."""
        self.guest.run("ip", "neigh", "flush", "dev", "eth0")
        command = [commands.locate("ping"), "-qn", "-c1", "-W1", "-Mdo"]
        command += ["-s", str(size), address]
        # One process for each: having had a reply, ping would wait only
        # twice that round trip for its last, and a busy host misses that.
        with self.guest.entered():
            pings = [
                subprocess.Popen(
                    command,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                for _ in range(count)
            ]
        return [ping.wait() for ping in pings].count(0)

    def wire(self) -> frames.Wire:
        """Open a raw socket on the guest's side."""
        return frames.Wire("eth0", self.guest)


class XenNic:
    """Both devices of an HVM guest's NIC. The guest starts on the tap.

    :param xl: name the emulated device as xl does, not as XAPI does.
    """

    def __init__(
        self,
        domid: int,
        mac: str,
        address: str | None,
        *,
        index: int = 0,
        xl: bool = False,
        mtu: int = 1500,
        host: namespaces.Namespace | None = None,
    ) -> None:
        pv = f"vif{domid}.{index}"
        emulated = f"{pv}-emu" if xl else f"tap{domid}.{index}"
        self.address = address
        self.vif = Device(pv, mac, mtu=mtu, host=host)
        self.tap = Device(emulated, mac, address, mtu=mtu, host=host)
        self.devices = [self.vif, self.tap]
        self._active = self.tap

    def attach(
        self,
        ovs: openvswitch.OpenVSwitch,
        bridge: str,
        external_ids: Mapping[str, str] | None = None,
    ) -> None:
        for device in self.devices:
            device.attach(ovs, bridge, external_ids)

    def enslave(self, bridge: str) -> None:
        for device in self.devices:
            device.enslave(bridge)

    def use(self, device: Device) -> None:
        """Move the guest's address to one of the two devices."""
        self._active.disuse()
        if self.address:
            device.use(self.address)
        self._active = device

    def load_pv_drivers(self) -> None:
        """Switch to the vif, and unplug the emulated device."""
        self.use(self.vif)
        self.tap.vanish()
        self.devices = [self.vif]

    def ping(self, address: str, count: int = 3, size: int = 56) -> int:
        return self._active.ping(address, count, size)

    def destroy(self, ovs: openvswitch.OpenVSwitch | None = None) -> None:
        """End the domain. Without `ovs` its rows stay, as after a crash."""
        if ovs:
            for device in (self.vif, self.tap):
                ovs.vsctl("--if-exists", "del-port", device.name)
        for device in self.devices:
            device.vanish()
        self.devices = []


def start(
    ovs: openvswitch.OpenVSwitch,
    port: ports.Port,
    domid: int,
    address: str | None = None,
    **options: Any,
) -> XenNic:
    """Start a guest on a port's interim bridge, as Xen's scripts would."""
    nic = XenNic(domid, port.mac, address, **options)
    if port.vif.obj_name() == "VIFBridge":
        nic.enslave(port.bridge)
    else:
        nic.attach(ovs, port.bridge)
    return nic


def neighbour(
    ovs: openvswitch.OpenVSwitch,
    vlan: int,
    address: str,
    *,
    bridge: str = "br-int",
    mtu: int = 1500,
) -> Device:
    """Add another machine to the tenant network on a VLAN."""
    last_octet = int(address.rpartition(".")[2])
    device = Device(
        f"peer{vlan}-{last_octet}",
        "02:00:00:" + (vlan << 8 | last_octet).to_bytes(3, "big").hex(":"),
        address,
        mtu=mtu,
        host=ovs.namespace,
    )
    ovs.vsctl("add-port", bridge, device.name, f"tag={vlan}")
    return device

# SPDX-License-Identifier: Apache-2.0
"""Read from the marks which NICs a host has, and how each is doing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
import dataclasses
import functools

from os_vif_xenbridge import backend, exceptions, host, marks, wiring
from os_vif_xenbridge.cli import configuration, exits
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.ovs import ownership, records

_OVS_DATAPATHS = ("ovs-system", "ovs-netdev")


@dataclasses.dataclass(frozen=True)
class Device:
    """One of a guest's devices that exists: never a dead row."""

    name: str
    mtu: int | None


@dataclasses.dataclass
class Nic:
    """A port's wiring as marked, and what is found around it."""

    wanted: wiring.Wiring
    devices: list[Device] = dataclasses.field(default_factory=list)
    uplink: records.Port | None = None
    local_port: records.Port | None = None
    """The own port of an OVS interim bridge."""

    @property
    def vlan(self) -> int | None:
        """The uplink's tag, unless OVN has bound it and so ignores that."""
        if not self.uplink or "ovn-installed" in self.uplink.external_ids:
            return None
        return self.uplink.tag

    @property
    def device_names(self) -> list[str]:
        return [device.name for device in self.devices]

    @property
    def path(self) -> list[str]:
        """The names of what a frame crosses, from the guest outward."""
        nic = self.wanted
        names = [nic.interim_bridge, nic.inner_end]
        if nic.kind is not wiring.Kind.OVS:
            names += [nic.vif_name, nic.linux_bridge]
        if nic.kind is wiring.Kind.HYBRID:
            names.append(nic.hybrid_end)
        if nic.needs_ovs:
            names += [nic.uplink, nic.integration_bridge]
        return names

    def answers_to(self, name: str) -> bool:
        own = [*self.device_names, *self.path[:-1], self.wanted.vif_name]
        return name in own


class Inventory:
    """The NICs that bear our mark on this host, at one moment."""

    def __init__(self, here: host.Host) -> None:
        self.host = here
        self.nics: dict[str, Nic] = {}
        self.illegible: dict[str, str] = {}
        """For each port that has no mark we can read, why not."""
        found = kernel_marks(here)
        self.has_ovs = has_ovs(here, found)
        if self.has_ovs:
            # These come first, since an alias may have lost the VM's name.
            found = _in_order(here.switch, here) + found
        for mark in found:
            self._add(mark)
        self.nics = dict(sorted(self.nics.items()))
        look_around(here, self.nics.values())

    @property
    def port_ids(self) -> list[str]:
        return sorted({*self.nics, *self.illegible})

    def find(self, text: str) -> str:
        """Return the port with this id, start of an id, or device."""
        matches = [
            port_id
            for port_id in self.port_ids
            if port_id.startswith(text.lower())
            or (port_id in self.nics and self.nics[port_id].answers_to(text))
        ]
        if not (matches and text):
            raise exits.UsageError(
                f"no port plugged on this host has the id or device {text!r}"
            )
        if len(matches) > 1:
            raise exits.UsageError(
                f"{text!r} fits {len(matches)} ports, such as {matches[0]} "
                f"and {matches[1]}: give more of the id"
            )
        return matches[0]

    def _add(self, mark: str) -> None:
        port_id = marks.owner(mark)
        if port_id is None or port_id in self.nics:
            return
        try:
            self.nics[port_id] = Nic(marks.decode(mark))
        except exceptions.ConflictError as error:
            self.illegible.setdefault(port_id, str(error))
        else:
            self.illegible.pop(port_id, None)


def deadline(here: host.Host) -> Deadline:
    return Deadline.after(here.settings.timeout)


def kernel_marks(here: host.Host) -> list[str]:
    return [] if here.is_remote else _in_order(here.kernel, here)


def has_ovs(here: host.Host, in_kernel: Iterable[str]) -> bool:
    """Say whether to ask OVSDB, which a Linux bridge host does not run."""
    return bool(
        here.pool
        or configuration.names_ovsdb()
        or any(map(here.kernel.ifindex_of, _OVS_DATAPATHS))
        or any(" ovs=" in mark for mark in in_kernel)
    )


def _in_order(part: backend.Backend, here: host.Host) -> list[str]:
    """Return the marks, the interim bridges' first, as a plug ranks them."""
    found = part.marks(deadline(here))
    names = sorted(found, key=lambda name: not name.startswith("xbr"))
    return [found[name] for name in names]


def afresh(here: host.Host, nic: wiring.Wiring) -> Nic | None:
    """Read one NIC again, since nova may have changed or unplugged it."""
    wanted = None
    if nic.needs_ovs:
        wanted = here.switch.recorded(nic.port_id, deadline(here))
    if wanted is None and not here.is_remote:
        wanted = here.kernel.recorded(nic.port_id)
    if wanted is None:
        return None
    fresh = Nic(wanted)
    look_around(here, [fresh])
    return fresh


def look_around(here: host.Host, nics: Collection[Nic]) -> None:
    if in_ovs := [nic for nic in nics if nic.wanted.needs_ovs]:
        query = functools.partial(_look_in_ovs, in_ovs)
        here.switch.read(query, deadline(here))
    for nic in nics:
        if nic.wanted.kind is not wiring.Kind.OVS:
            names = here.kernel.members(nic.wanted.interim_bridge)
            nic.devices = [
                Device(name, link.mtu)
                for name in names
                if name != nic.wanted.inner_end
                and (link := here.kernel.device(name))
            ]
        elif not here.is_remote:
            nic.devices = [
                device
                for device in nic.devices
                if _has_guest(here, nic.wanted, device.name)
            ]


def _has_guest(here: host.Host, nic: wiring.Wiring, device: str) -> bool:
    if nic.makes_tap and device == nic.vif_name:
        # The tap that we made is there whether or not its guest is.
        tap = here.kernel.device(device)
        return tap is not None and tap.in_use
    # On the userspace datapath, an ofport outlives its device.
    return here.kernel.ifindex_of(device) is not None


def _look_in_ovs(nics: Iterable[Nic], view: records.View) -> None:
    for nic in nics:
        nic.uplink = view.port(nic.wanted.uplink)
        if nic.wanted.kind is wiring.Kind.OVS:
            nic.local_port = view.port(nic.wanted.interim_bridge)
            nic.devices = [
                Device(port.name, port.mtu_request or port.mtu)
                for port in ownership.guest_devices(nic.wanted.port_id, view)
                if port.is_live
            ]


def compare(
    here: host.Host, nics: Sequence[wiring.Wiring]
) -> dict[str, list[backend.Difference]]:
    """Return what a plug of each NIC would mend or refuse."""
    shares: dict[backend.Backend, list[wiring.Wiring]] = {}
    differences: dict[str, list[backend.Difference]] = {}
    for nic in nics:
        differences[nic.port_id] = []
        for part in here.backends_for(nic):
            shares.setdefault(part, []).append(nic)
    for part, share in shares.items():
        for port_id, found in part.compare(share, deadline(here)).items():
            differences[port_id] += found
    return differences

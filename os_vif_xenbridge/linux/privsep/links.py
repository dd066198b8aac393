# SPDX-License-Identifier: Apache-2.0
"""Change devices, through pyroute2. Runs only in the privsep helper."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
import contextlib
import errno
import fcntl
import secrets
import socket
import struct
from typing import Any, BinaryIO

import pyroute2

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import StaleSnapshotError
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import netlink, plan, sysfs
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import Wiring

# As on x86 and Arm, where Xen runs.
_TUNSETIFF = 0x400454CA
_TUNSETPERSIST = 0x400454CB
_IFF_TAP_NO_PI_EXCLUSIVE = 0x0002 | 0x1000 | 0x8000

_FLOODING = {"br_ageing_time": 0, "br_stp_state": 0, "br_mcast_snooping": 0}
_CALLS_IPTABLES = {"br_nf_call_iptables": 1, "br_nf_call_ip6tables": 1}
_SPARE_GROUPS = range(0x40000000, plan.UNFINISHED)
_ALL_RP_FILTER = sysfs.RP_FILTER.format("all")
_RACES = (errno.EEXIST, errno.ENODEV, errno.ENOENT)


class Writer:
    """Makes the changes of one request. None starts after the deadline.

    So a helper that was frozen does not act for a caller that has given up.
    Devices are addressed by ifindex, so a replaced device is not touched.
    """

    def __init__(self, route: Any, deadline: Deadline) -> None:
        self._route = route
        self._deadline = deadline

    def create(self, wiring: Wiring, device: plan.Device) -> None:
        """Create a device that is down and has its derived MAC."""

        def end(name: str) -> dict[str, Any]:
            address = naming.derived_mac(wiring.port_id, name)
            return {"ifname": name, "address": address}

        with self._step("create", device.name):
            if device.kind is sysfs.Type.BRIDGE:
                # The MTU comes later: only one that is changed stays put
                # when a port with another MTU joins.
                self._add("bridge", **end(device.name), **_FLOODING)
            elif device.kind is sysfs.Type.VETH:
                peer = {**end(device.peer), "mtu": wiring.mtu}
                self._add(
                    "veth", **end(device.name), mtu=wiring.mtu, peer=peer
                )
            else:
                self._add_tap(device, end(device.name)["address"])

    def create_shared_bridge(self, name: str) -> None:
        with self._step("create", name):
            self._add(
                "bridge",
                ifname=name,
                group=plan.UNFINISHED,
                br_forward_delay=0,
                **_CALLS_IPTABLES,
            )

    def finish_shared_bridge(self, link: sysfs.Link) -> None:
        """Configure it as os-vif does: neutron may give it an address."""
        with self._step("set up", link.name):
            _disable_ipv6(link.name)
            _write(f"/proc/sys/net/ipv4/conf/{link.name}/arp_ignore", 1)
            _write(f"/proc/sys/net/ipv4/conf/{link.name}/arp_announce", 2)
            # Loose, which drops all IPv4 only while there is no address.
            if not link.rp_filter and sysfs.read(_ALL_RP_FILTER) == "0":
                _write(sysfs.RP_FILTER.format(link.name), 2)
            # In this order, it is never both down and out of the group.
            self._set(link, state="up")
            self._set(link, group=plan.SHARED_GROUP)

    def configure(self, link: sysfs.Link, wanted: Mapping[str, Any]) -> None:
        """Apply the wanted settings to a device, and its state last."""
        with self._step("set up", link.name):
            if "mtu" in wanted:
                self._set(link, mtu=wanted["mtu"])
            # Raising the MTU past 1280 turns IPv6 on again.
            _disable_ipv6(link.name)
            if "rp_filter" in wanted:
                _write(sysfs.RP_FILTER.format(link.name), 1)
            if "ipv4_address" in wanted:
                self._flush_addresses(link)
            if wanted.keys() & {"ageing_time", "stp", "multicast_snooping"}:
                self._route.link(
                    "set", index=link.ifindex, kind="bridge", **_FLOODING
                )
            self._set(link, **_last_request(wanted))

    def enslave(self, link: sysfs.Link, bridge: sysfs.Link) -> None:
        with self._step("put back", link.name):
            self._set(link, master=bridge.ifindex)

    def set_mtu(self, link: sysfs.Link, mtu: int) -> None:
        with self._step("set the MTU of", link.name):
            self._set(link, mtu=mtu)

    def set_state(self, link: sysfs.Link, is_up: bool) -> None:
        state = "up" if is_up else "down"
        with self._step(f"set {state}", link.name):
            self._set(link, state=state)

    def inject(self, name: str, bridge: sysfs.Link, frame: bytes) -> None:
        """Send a frame into a bridge, from a tap that then goes away.

        A raw socket would need CAP_NET_RAW.
        """
        with (
            self._step("send a frame into", bridge.name),
            _new_tap(name, _IFF_TAP_NO_PI_EXCLUSIVE) as tap,
        ):
            index = netlink.ifindex(name)
            self._route.link("set", index=index, mtu=bridge.mtu)
            _disable_ipv6(name)
            settings = _last_request({"bridge": bridge.name})
            self._route.link("set", index=index, **settings)
            tap.write(frame)

    def remove(self, unwanted: Sequence[sysfs.Link]) -> None:
        """Delete devices in one request, through a temporary device group.

        The kernel needs tens of milliseconds for each deletion, but a group
        counts as one, and is deleted atomically.
        """
        group = secrets.choice(_SPARE_GROUPS)
        # A veth takes its peer with it.
        chosen: dict[int, sysfs.Link] = {}
        for link in unwanted:
            if link.peer not in chosen:
                chosen[link.ifindex] = link
        with self._step("remove", ", ".join(link.name for link in unwanted)):
            for link in chosen.values():
                self._set(link, group=group)
            self._route.link("del", group=group)

    def _add(self, kind: str, **attributes: Any) -> None:
        self._route.link("add", kind=kind, **attributes)
        self._require_in_sysfs(attributes["ifname"])

    def _add_tap(self, device: plan.Device, address: str) -> None:
        # pyroute2 would make it persistent before it has its derived MAC.
        # Until then, this one goes away with the process.
        flags = _IFF_TAP_NO_PI_EXCLUSIVE
        if device.kind is sysfs.Type.MULTIQUEUE_TAP:
            flags |= sysfs.IFF_MULTI_QUEUE
        with _new_tap(device.name, flags) as tun:
            index = netlink.ifindex(device.name)
            self._route.link("set", index=index, address=address)
            fcntl.ioctl(tun, _TUNSETPERSIST, 1)
        self._require_in_sysfs(device.name)

    def _require_in_sysfs(self, name: str) -> None:
        """Delete a new device and raise, if sysfs does not show it."""
        index = netlink.ifindex(name)
        if index and sysfs.ifindex(name) != index == netlink.ifindex(name):
            self._route.link("del", index=index)
            raise exceptions.UnavailableError(
                f"device {name} has ifindex {index} in netlink but not in "
                "sysfs: /sys shows another network namespace"
            )

    def _set(self, link: sysfs.Link, **attributes: Any) -> None:
        self._route.link("set", index=link.ifindex, **attributes)

    def _flush_addresses(self, link: sysfs.Link) -> None:
        self._route.flush_addr(index=link.ifindex, family=socket.AF_INET)

    @contextlib.contextmanager
    def _step(self, verb: str, name: str) -> Iterator[None]:
        if self._deadline.expired():
            raise exceptions.TimedOutError(f"no time left to {verb} {name}")
        try:
            yield
        except pyroute2.NetlinkError as error:
            raise _failure(verb, name, error.code, error.args[1]) from error
        except OSError as error:
            if error.filename == "/dev/net/tun":
                raise _failure(verb, name, None, error) from error
            raise _failure(verb, name, error.errno, error) from error


@contextlib.contextmanager
def _new_tap(name: str, flags: int) -> Iterator[BinaryIO]:
    request = struct.pack("16sH22x", name.encode(), flags)
    with open("/dev/net/tun", "r+b", buffering=0) as tun:
        try:
            fcntl.ioctl(tun, _TUNSETIFF, request)
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise StaleSnapshotError(name) from error
            raise
        yield tun


def _last_request(wanted: Mapping[str, Any]) -> dict[str, Any]:
    request: dict[str, Any] = {
        "flags": sysfs.IFF_UP * wanted.get("up", True) | sysfs.IFF_NOARP,
        "change": sysfs.IFF_UP | sysfs.IFF_NOARP,
    }
    if "alias" in wanted:
        request["ifalias"] = wanted["alias"]
    if "address" in wanted:
        request["address"] = wanted["address"]
    if "group" in wanted:
        request["group"] = wanted["group"]
    if "calls_iptables" in wanted:
        request.update(kind="bridge", **_CALLS_IPTABLES)
    if mask := wanted.get("group_fwd_mask"):
        request.update(kind="bridge", br_group_fwd_mask=mask)
    if "bridge" in wanted:
        bridge = wanted["bridge"]
        request["master"] = netlink.ifindex(bridge) if bridge else 0
        if request["master"] is None:
            raise StaleSnapshotError(bridge)
    return request


def _disable_ipv6(name: str) -> None:
    # There is no such file without IPv6, or with an MTU under 1280.
    path = sysfs.IPV6_OFF.format(name)
    if sysfs.read(path) == "0":
        _write(path, 1)


def _write(path: str, value: int) -> None:
    with open(path, "w") as setting:
        setting.write(str(value))


def _failure(
    verb: str, name: str, code: int | None, cause: object
) -> Exception:
    if code in _RACES:
        return StaleSnapshotError(name)
    return exceptions.UnavailableError(f"cannot {verb} {name}: {cause}")

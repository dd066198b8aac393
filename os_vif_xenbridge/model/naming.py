# SPDX-License-Identifier: Apache-2.0
"""The names and addresses that follow from a port's id. No I/O."""

from __future__ import annotations

import hashlib
import re

from os_vif_xenbridge import exceptions

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_GUEST_DEVICE = re.compile(r"x[0-9a-f]{10}(-emu)?")


def device_name(prefix: str, port_id: str) -> str:
    """Name a device after its port, cut as nova and neutron cut it."""
    return prefix + port_id[:11]


def normalise_port_id(port_id: str) -> str:
    """Return the id in lower case, or raise if it is not a UUID."""
    if not UUID.fullmatch(port_id.lower()):
        raise exceptions.InvalidVIFError(
            f"port id {port_id.lower()!r} is not a UUID"
        )
    return port_id.lower()


def interim_bridge_name(port_id: str) -> str:
    """Return the bridge on which a neutron port's guest devices belong."""
    return device_name("xbr", normalise_port_id(port_id))


def guest_device_name(port_id: str) -> str:
    """Return what the nova drivers have libvirt call a guest's device.

    Nova's ``tap<id>`` may be our veth, and leaves no room for the "-emu"
    that Xen appends. This has as many of the id's digits as the bridge has.
    """
    return device_name("x", normalise_port_id(port_id)).replace("-", "")


def announcing_tap_name(port_id: str) -> str:
    """Name the tap that is on a Linux interim bridge to send one frame."""
    return device_name("xba", port_id)


def is_guest_device_name(device: str) -> bool:
    return bool(_GUEST_DEVICE.fullmatch(device))


def is_trunk_bridge(name: str) -> bool:
    return name.startswith("tbr-")


def derived_mac(port_id: str, device: str) -> str:
    """Return the MAC address with which we create a device.

    It identifies our devices before they have a mark. A shared Linux bridge
    takes the lowest address among its ports, so the high first octet keeps the
    bridge's address stable.
    """
    digest = hashlib.sha256(f"{port_id} {device}".encode()).digest()
    return "fe:" + digest[:5].hex(":")


def local_port_mac(port_id: str) -> str:
    """Return the derived MAC of an OVS interim bridge's own device."""
    return derived_mac(port_id, "local")

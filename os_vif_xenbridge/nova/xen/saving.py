# SPDX-License-Identifier: Apache-2.0
"""Whether Xen could restore a guest that it saves, or migrates.

Libvirt makes the new domain from the XML, and numbers its NICs and PCI slots
by position. Once a NIC has been detached, they may no longer match what the
guest remembers, and the restore fails after the guest has stopped.
"""

from __future__ import annotations

from typing import Any

from nova.compute import power_state
from nova.virt.libvirt import config
from nova.virt.libvirt import host as libvirt_host

from os_vif_xenbridge.nova.xen import vif_driver

_NAMESPACE = "urn:xenbridge:nics:1"


def note_detach(guest: Any, nic: Any) -> None:
    """Mark the running domain. The mark ends with it."""
    *_, last = guest.get_all_devices(config.LibvirtConfigGuestInterface)
    if (last.mac_addr, last.model) == (nic.mac_addr, vif_driver.PV_ONLY):
        return
    libvirt = libvirt_host.libvirt
    guest._domain.setMetadata(
        libvirt.VIR_DOMAIN_METADATA_ELEMENT,
        "<detached/>",
        "xenbridge",
        _NAMESPACE,
        libvirt.VIR_DOMAIN_AFFECT_LIVE,
    )


def obstacle(host: Any, guest: Any) -> str:
    """Return why the guest cannot be saved, or ""."""
    if guest.get_power_state(host) == power_state.PAUSED:
        # With PV drivers, the guest itself must answer Xen's request.
        return "Xen cannot move or suspend a paused instance: unpause it"
    if _NAMESPACE in guest.get_xml_desc():
        return (
            "Xen cannot suspend or live-migrate an instance after a port was "
            "detached: reboot the instance first"
        )
    return ""

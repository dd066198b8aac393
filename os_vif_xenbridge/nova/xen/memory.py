# SPDX-License-Identifier: Apache-2.0
"""How much of the machine's memory Xen can give to nova's guests."""

from __future__ import annotations

from typing import Any

from nova.virt.libvirt import config
from nova.virt.libvirt import host as libvirt_host

# For each guest Xen also takes 1 MiB a vCPU, 2 MiB for the emulator and 1% of
# its memory for page tables. That is 2.2% for a guest of 256 MiB.
_OVERHEAD = 0.03
_SLACK_MB = 32


def inventory(from_nova: dict[str, Any], host: Any) -> dict[str, Any]:
    """Correct nova's MEMORY_MB inventory, which has the whole machine.

    What Xen, dom0 and other guests hold is reserved. An operator's larger
    reserve stays.
    """
    total = from_nova["total"]
    reserved = max(from_nova["reserved"], total - _usable_mb(host))
    return from_nova | {
        # Placement takes no more than the total.
        "reserved": min(reserved, total),
        # Xen cannot overcommit memory.
        "allocation_ratio": min(from_nova["allocation_ratio"], 1.0),
    }


def _usable_mb(host: Any) -> int:
    # A guest that starts or stops meanwhile must not be counted twice.
    before = _held_mb(host)
    free = host.get_connection().getFreeMemory() // 2**20
    held = min(before, _held_mb(host))
    return held + max(int(free * (1 - _OVERHEAD)) - _SLACK_MB, 0)


def _held_mb(host: Any) -> int:
    return sum(map(_guest_mb, host.list_guests()))


def _guest_mb(guest: Any) -> int:
    """Return the memory of a guest of nova's, and 0 for any other."""
    try:
        if config.NOVA_NS not in guest.get_xml_desc():
            return 0
        return int(guest._domain.info()[2] // 1024)
    except libvirt_host.libvirt.libvirtError:
        # It has gone since the listing.
        return 0

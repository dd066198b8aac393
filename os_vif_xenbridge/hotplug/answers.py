# SPDX-License-Identifier: Apache-2.0
"""What the script is told. docs/host-format.md specifies it."""

from __future__ import annotations

import json

from os_vif_xenbridge.hotplug.arrival import Arrival
from os_vif_xenbridge.model.wiring import Wiring


def attached(wiring: Wiring, has_no_stale_row: bool) -> str:
    return (
        f"{_summary(wiring)} {'checked' if has_no_stale_row else 'unchecked'}"
    )


def with_ids(wiring: Wiring, arrival: Arrival) -> str:
    """Answer release 1.1's script, which attaches the device itself."""
    ids = {
        "attached-mac": arrival.mac,
        "xen-vm-uuid": arrival.guest.uuid,
        "xen-vm-name": arrival.guest.name,
    }
    lines = (f"external_ids:{k}={json.dumps(v)}" for k, v in ids.items())
    return "\n".join([_summary(wiring), *lines])


def _summary(wiring: Wiring) -> str:
    return f"{wiring.kind.value} {wiring.interim_bridge} {wiring.mtu}"

# SPDX-License-Identifier: Apache-2.0
"""Turn the script's request into a start, and its result into the answer."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import stock_ovs
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.hotplug.request import Request
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import GuestDevice
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.reconciler import Reconciler
from os_vif_xenbridge.reconcile.start import Start
from os_vif_xenbridge.xen import domains, moved, xenstore
from os_vif_xenbridge.xen.guest_config import BridgeKey


def local(settings: Settings) -> Settings:
    """Return settings for the switch from which the script detaches."""
    return dataclasses.replace(
        settings, ovsdb_connection=stock_ovs.connection(), xenapi_url=""
    )


def handle(request: Request, reconciler: Reconciler) -> str:
    """Return the answer, which docs/host-format.md specifies."""
    wiring, is_clean = reconciler.starts.attach(
        _start(request), request.deadline
    )
    rows = "checked" if is_clean else "unchecked"
    return f"{wiring.kind.value} {wiring.interim_bridge} {wiring.mtu} {rows}"


def _start(request: Request) -> Start:
    backend = xenstore.backend_at(request.backend, request.deadline)
    if backend is None:
        raise exceptions.UsageError(
            f"xenstore has no NIC at {request.backend}"
        )
    key = BridgeKey.parse(backend.bridge)
    guest = backend.guest
    is_coming_by_libvirt = not naming.is_guest_device_name(
        request.device
    ) and (
        moved.is_coming_by_libvirt(guest.name)
        or (domains.has_libvirt() and notes.is_expected(guest.uuid))
    )
    return Start(
        key=dataclasses.replace(key, mtu=backend.mtu)
        if key.mtu is None
        else key,
        device=GuestDevice(
            request.device,
            None,
            instance_name=guest.name,
            mac=backend.mac,
            domain_uuid=guest.uuid,
            backend=backend.path,
        ),
        first_name=request.first_name,
        is_incoming=backend.is_incoming or is_coming_by_libvirt,
    )

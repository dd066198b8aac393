# SPDX-License-Identifier: Apache-2.0
"""What a starting guest asks for, in its configuration. No I/O."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge.model.snapshot import GuestDevice
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile import wanted
from os_vif_xenbridge.reconcile.wanted import PlugRequest
from os_vif_xenbridge.xen.guest_config import BridgeKey


@dataclasses.dataclass(frozen=True, kw_only=True)
class Start:
    """A device that Xen has just made for a NIC."""

    key: BridgeKey
    device: GuestDevice
    first_name: str
    """The device's name before ``vifname`` applied."""
    is_incoming: bool = False
    """Xl is migrating the guest to this host."""
    may_be_incoming: bool = False
    """Libvirt may be doing so. It tells only once the guest runs."""
    answer: Answer | None = None
    """Neutron's, if it was asked for this start."""
    is_neutron_down: bool = False
    """It was asked, and did not answer."""

    @property
    def bound(self) -> NeutronPort | None:
        return self.answer.bound_here if self.answer else None

    def fits(self, wiring: Wiring) -> bool:
        """Return True if the guest's configuration asks for this wiring."""
        key = self.key
        return (
            self.device.mac == wiring.mac
            and key.mtu in (None, wiring.mtu)
            and key.bridge in (None, wiring.integration_bridge)
            and key.linux_bridge in (None, wiring.linux_bridge)
        )

    def request(self, found: Wiring | None) -> PlugRequest:
        """Return the guest's line, without what may be out of date in it."""
        key, bridge = self.key, None
        mtu = self.answer.mtu if self.answer else None
        if self.bound:
            bridge = self.bound.bridges[0]
        elif self.is_neutron_down and found:
            # The mark follows neutron, so it is newer than the line.
            mtu, bridge = found.mtu, found.integration_bridge
        return PlugRequest(
            port_id=key.port_id,
            mac=self.device.mac,
            mtu=mtu or key.mtu,
            bridge=key.bridge and wanted.bridge_for(key.bridge, bridge),
            linux_bridge=key.linux_bridge,
        )

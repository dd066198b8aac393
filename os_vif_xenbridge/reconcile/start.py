# SPDX-License-Identifier: Apache-2.0
"""What a starting guest asks for, in its configuration. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
import enum
from typing import NamedTuple

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import GuestDevice
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile import wanted
from os_vif_xenbridge.reconcile.wanted import PlugRequest
from os_vif_xenbridge.xen.guest_config import BridgeKey


class Holder(enum.Enum):
    """What is known of the host that a starting guest's port is bound to."""

    RUNS_IT = "runs it"
    SENDS_IT = "is migrating it"
    RELEASED_IT = "has released it"
    """It does not run the guest, and has noted that it must not start it."""
    REFUSES = "does not release it"
    UNREACHABLE = "does not answer"
    DEAD = "is dead"
    """It is unreachable, and neutron has lost its agent too."""
    UNKNOWN = "cannot be asked"

    def about(self, host: str, cause: str) -> str:
        return f"{host} {self.value}" + (f" ({cause})" if cause else "")


class Claim(NamedTuple):
    """Whether a guest that may belong to another host can start here."""

    holder: Holder = Holder.UNKNOWN
    detail: str = ""
    lives_here: bool = False
    """It already runs here, or another of its ports is bound here."""
    may_take_port: bool = True
    autostarts: bool = False
    unlisted_ports: Sequence[str] = ()
    """Its ports that no file on this host names."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Start:
    """A device that Xen has just made for a NIC."""

    key: BridgeKey
    device: GuestDevice
    first_name: str
    """The device's name before ``vifname`` applied."""
    is_incoming: bool = False
    """The toolstack is migrating the guest to this host."""
    answer: Answer | None = None
    """Neutron's, if it was asked for this start."""
    is_neutron_down: bool = False
    """It was asked, and did not answer."""
    claim: Claim = dataclasses.field(default_factory=Claim)

    @property
    def belongs_to_nova(self) -> bool:
        """Nova moves its own ports."""
        return naming.is_guest_device_name(self.device.name)

    @property
    def other_host(self) -> str:
        """Return the machine that the port is bound to, if it is another."""
        answer = self.answer
        if answer and answer.port and answer.is_bound_elsewhere:
            return answer.port.host
        return ""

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

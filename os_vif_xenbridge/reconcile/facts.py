# SPDX-License-Identifier: Apache-2.0
"""All that `decide` may know of a port. None always means unknown."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
import enum
import math

from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.pool import Placement
from os_vif_xenbridge.model.proof import AgentFirewall
from os_vif_xenbridge.model.snapshot import GuestDevice, Nic
from os_vif_xenbridge.model.wiring import OPEN
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile.notes import PortNotes
from os_vif_xenbridge.reconcile.start import Start


class Role(enum.Enum):
    """Who decides, which limits what is done."""

    DAEMON = enum.auto()
    PLUGIN = enum.auto()
    """A long-lived caller of the plugin, such as nova-compute."""
    SCRIPT = enum.auto()
    """The hotplug script, on a host where no daemon answers."""
    OPERATOR = enum.auto()
    """``check`` and ``repair``."""
    MOVER = enum.auto()
    """The target's end of ``migrate``, which has locked the guest's move."""

    MEMBER = enum.auto()
    """A pool's daemon, for one member."""

    @property
    def looks_at_all_ports(self) -> bool:
        return self in (Role.DAEMON, Role.MEMBER)

    @property
    def opens_gates(self) -> bool:
        """Return True if it stays running, and so can wait for a proof."""
        return self not in (Role.SCRIPT, Role.OPERATOR)


class Domain(enum.Enum):
    """The state of a moving guest's domain on this host."""

    ABSENT = enum.auto()
    HELD = enum.auto()
    """It is at either end of an unfinished migration."""
    PAUSED = enum.auto()
    """Libvirt's is also while its memory is still on its way."""
    RUNNING = enum.auto()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    port_id: str
    role: Role
    settings: Settings

    # The host.
    nic: Nic | None = None
    """None if the port is not plugged, or `unreadable` is set."""
    unreadable: Difference | None = None
    lost: Sequence[GuestDevice] = ()
    """A running guest's devices that name the port, which is not plugged."""
    is_vswitchd_down: bool = False
    firewall: AgentFirewall | None = None
    notes: PortNotes = dataclasses.field(default_factory=PortNotes)

    # The guest.
    start: Start | None = None
    users: Sequence[GuestDevice] = ()
    """For a start: the devices that have the port, on whichever bridge."""
    domain: Domain | None = None
    placement: Placement | None = None
    has_come_up: bool = False
    """A Xen device has got its carrier since the last announcement."""

    # Neutron.
    has_credentials: bool = False
    is_neutron_down: bool = False
    answer: Answer | None = None
    """The last one, however old."""
    answer_age: float = math.inf
    # A restart resets these, which only repeats a wait or a step.
    unchanged_for: float = 0
    """Seconds since `state` or the binding last changed."""
    announcement_age: float = math.inf
    detour_age: float = math.inf

    @property
    def state(self) -> object:
        """Return a value that changes whenever the port or its guest does."""
        nic = self.nic
        on_host = nic and (
            *(nic.wiring, nic.link, nic.proof, nic.xapi, nic.device_names),
            [difference.code for difference in nic.differences],
        )
        lost = [device.name for device in self.lost]
        return on_host, lost, self.domain, self.notes.has_mover

    @property
    def is_gate_open(self) -> bool:
        return bool(self.nic and self.nic.link.gate == OPEN)

    @property
    def is_announced(self) -> bool:
        return self.announcement_age <= self.unchanged_for

    @property
    def current_answer(self) -> Answer | None:
        """Return the answer if it is newer than the port's last change.

        Only such an answer can cause a change.
        """
        is_current = self.answer_age <= self.unchanged_for
        return self.answer if is_current and not self.is_neutron_down else None

    @property
    def belongs_to_nova(self) -> bool:
        server_id = self.answer.server_id if self.answer else ""
        return bool(self.nic and self.nic.belongs_to_nova(server_id))

# SPDX-License-Identifier: Apache-2.0
"""What the three back ends have in common.

Each takes a snapshot of its part of the host, plans the changes that give a
port its wiring, applies them, and plans again until nothing is left.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
import contextlib
import dataclasses
import enum
import logging
import time
from typing import Protocol, TypeVar

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Nic,
    Stray,
)
from os_vif_xenbridge.model.wiring import Kind, Wiring

LOG = logging.getLogger(__name__)

S = TypeVar("S")

DeferredStep = Callable[[Deadline], None]


class Part(enum.Enum):
    """The back ends, in the order of plugging."""

    LINUX = enum.auto()
    OVS = enum.auto()
    XAPI = enum.auto()


class StaleSnapshotError(Exception):
    """The host has changed since the snapshot, which must be taken again."""


class GoneError(exceptions.XenbridgeError):
    """The guest that was to be adopted has been deleted."""


class InUseError(exceptions.XenbridgeError):
    """A guest uses the port that was to be removed."""


class GateShutError(exceptions.TimedOutError):
    """Neutron has not filtered a guest's port in time."""


@dataclasses.dataclass
class Call:
    """One plug or unplug, which the back ends work on in turn."""

    port_id: str
    deadline: Deadline
    stray: Stray | None = None
    """Another driver's wiring, which this plug replaces."""
    is_repair: bool = False
    """Also fix what is too slow to check in every plug."""
    devices: list[GuestDevice] = dataclasses.field(default_factory=list)
    """Devices that are known to be the guest's, and may be on no bridge."""
    seeks_devices: bool = True
    """Also look through all of the host's devices for the guest's."""
    undo: list[DeferredStep] = dataclasses.field(default_factory=list)
    """Run in reverse order if a back end fails.

    Each step is added before its change, so it must accept that the change was
    never made.
    """
    finish: list[DeferredStep] = dataclasses.field(default_factory=list)
    """Run once every back end has succeeded."""
    changes: list[str] = dataclasses.field(default_factory=list)
    """What was done, for the log."""
    started: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def duration(self) -> float:
        return time.monotonic() - self.started

    def until(self, deadline: Deadline) -> Call:
        """Return the same call, with another deadline."""
        return dataclasses.replace(self, deadline=deadline)

    def announce(self, part: Part, change: str) -> None:
        """Log a change that is about to be applied."""
        LOG.debug(
            "Port %s: %s back end: applying at %.3f s: %s",
            self.port_id,
            part.name,
            self.duration,
            change,
        )

    @contextlib.contextmanager
    def timing(self, part: Part) -> Iterator[None]:
        started = time.monotonic()
        yield
        seconds = time.monotonic() - started
        LOG.debug(
            "Port %s: %s back end: took %.3f s",
            self.port_id,
            part.name,
            seconds,
        )

    @contextlib.contextmanager
    def applying(self, part: Part, *changes: str) -> Iterator[None]:
        """Log the changes, and record them if the block succeeds."""
        for change in changes:
            self.announce(part, change)
        yield
        self.changes += changes


class Reason(enum.Enum):
    """Why a port is unplugged, which decides what is checked and kept."""

    REQUESTED = enum.auto()
    """All of it goes, even if a guest runs on it."""
    IDLE = enum.auto()
    """Raise `InUseError` if a guest runs on it."""
    ORPHAN = enum.auto()
    """Raise also if a halted VM has a VIF for it."""
    MOVED = enum.auto()
    """It is idle, since its guest has left. A pool's VM keeps its VIF."""
    REPLACED = enum.auto()
    """Another wiring follows, so neutron must not see the port go."""
    HANDED_BACK = enum.auto()
    """The guest's devices first go to the integration bridge."""

    @property
    def needs_idle_port(self) -> bool:
        return self in (Reason.IDLE, Reason.ORPHAN, Reason.MOVED)


@dataclasses.dataclass(frozen=True)
class Target:
    """The port to unplug."""

    port_id: str
    kind: Kind | None
    """The kind that the caller expects, if it knows."""
    instance_id: str | None = None
    reason: Reason = Reason.REQUESTED
    recorded: Wiring | None = None
    """What its Linux devices are marked with. `Host` fills this in."""
    unused: Collection[str] = ()
    """Devices on its bridge that no guest uses. `Host` fills this in."""

    @classmethod
    def of(cls, wiring: Wiring, reason: Reason) -> Target:
        return cls(wiring.port_id, wiring.kind, wiring.instance_id, reason)

    @property
    def expects_ovs(self) -> bool:
        return self.kind in (Kind.OVS, Kind.HYBRID)


class Backend(Protocol[S]):
    """A back end. Every method is thread-safe and ends by its deadline."""

    def holds(self, wiring: Wiring) -> bool:
        """Return True if this back end has a part of the wiring."""

    def snapshot(self, deadline: Deadline, only: Wiring | None) -> S | None:
        """Read the host, or the part for one wiring. None if not in use."""

    def marks(self, snapshot: S) -> dict[str, str]:
        """Return each mark that holds a whole wiring, by the object's name."""

    def compare(self, snapshot: S, nic: Nic) -> list[Difference]:
        """Return what `plug` would fix or refuse."""

    def describe(
        self, snapshot: S, host: HostSnapshot, deadline: Deadline
    ) -> None:
        """Add what else this back end knows of the host and its NICs."""

    def inspect(self, host: HostSnapshot, deadline: Deadline) -> None:
        """Add what only the running system can tell, which takes longer."""

    def recorded(self, port_id: str, deadline: Deadline) -> Wiring | None:
        """Return the wiring that the port is marked with just now."""

    def plug(self, wiring: Wiring, call: Call) -> None:
        """Fix every difference, and return when the port works."""

    def unplug(self, target: Target, call: Call) -> None:
        """Remove all that is marked as the port's."""

    def probe(self, deadline: Deadline) -> str:
        """Check that changes can be made. Return a status line, or raise."""

    def close(self) -> None:
        """Release connections and threads. A later call reopens them."""

# SPDX-License-Identifier: Apache-2.0
"""What `decide` returns. Each action changes one thing, and can be repeated.

The commands run the same actions.
"""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import dataclasses
import logging
from typing import ClassVar

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import GateShutError, InUseError, Reason, Target
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import GuestDevice, Nic, Stray
from os_vif_xenbridge.model.wiring import Gate, Kind, Wiring
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.notes import Departure, Note
from os_vif_xenbridge.xen import moved
from os_vif_xenbridge.xen.xenstore import Guest

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Wait:
    """Nothing can be done now. Look at the port again after a while."""

    seconds: float
    obstacle: str
    asks_neutron: bool = False


@dataclasses.dataclass(frozen=True)
class Refuse:
    """A start or a repair must not be made."""

    error: exceptions.XenbridgeError


class HostAction:
    """A change to the host. It needs the port's lock."""

    summary = ""
    """What it has done, for the daemon's log."""

    def run(self, host: Host) -> object:
        raise NotImplementedError


class NeutronAction:
    """A change in neutron. It must not run under a port's lock."""

    summary = ""

    def run(self, neutron: Neutron) -> None:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Plug(HostAction):
    wiring: Wiring
    found: Wiring | None = None
    """What the port is marked with."""
    kind_evidence: str = ""
    """Why the kind is not the one that the request or the mark suggests."""
    repairs: tuple[Difference, ...] | None = None
    """The findings, if this is a repair."""
    opens_later: bool = False
    """A reconciler will open the gate, so the plug does not wait."""
    expects_guest: bool = False
    renews_uplink: bool = False
    stray: Stray | None = None
    seeks_devices: bool = True
    summary: str = ""

    @property
    def replaces(self) -> Wiring | None:
        """Return the wiring of the wrong kind that must go first."""
        is_wrong = self.found and self.found.kind is not self.wiring.kind
        return self.found if is_wrong and self.kind_evidence else None

    def run(self, host: Host) -> Gate:
        if self.replaces:
            with host.locked(self.wiring.port_id):
                return self._convert(host, self.replaces)
        if self.renews_uplink:
            host.remove_uplink(self.wiring)
        return self._plug(host, self.wiring)

    def dry_run(self, host: Host) -> Sequence[Difference]:
        if self.replaces is None:
            return host.dry_run(self.wiring, self.stray)
        self._require_convertible(host.read_nic(self.replaces))
        return [
            Difference(
                Code.WRONG_KIND,
                f"port {self.wiring.port_id}",
                f"plugged as {self.wiring.kind.value}, since "
                + self.kind_evidence,
                f"plugged as {self.replaces.kind.value}",
            )
        ]

    def _plug(
        self, host: Host, wiring: Wiring, devices: Sequence[GuestDevice] = ()
    ) -> Gate:
        return host.plug(
            wiring,
            stray=self.stray,
            is_repair=self.repairs is not None or bool(self.replaces),
            devices=devices,
            seeks_devices=self.seeks_devices,
            opens_later=self.opens_later,
            expects_guest=self.expects_guest,
        )

    def _convert(self, host: Host, old: Wiring) -> Gate:
        """Replace the wiring. If the new one fails, restore the old one."""
        nic = host.read_nic(old)
        self._require_convertible(nic)
        try:
            host.unplug(Target.of(old, Reason.REPLACED))
            gate = self._plug(host, self.wiring, nic.all_devices)
        except GateShutError:
            raise  # The old kind has no firewall either.
        except BaseException:
            try:
                self._plug(host, old, nic.all_devices)
            except exceptions.XenbridgeError as error:
                LOG.warning("port %s is not as it was: %s", old.port_id, error)
            raise
        if old.kind is Kind.OVS:
            LOG.info(
                "%s is now a Linux bridge: if the guest's configuration names "
                "the script vif-openvswitch, change that to vif-bridge",
                old.interim_bridge,
            )
        return gate

    def _require_convertible(self, nic: Nic) -> None:
        if nic.belongs_to_nova():
            raise exceptions.ConflictError(
                f"port {self.wiring.port_id} should be plugged as "
                f"{self.wiring.kind.value}, but nova has plugged it: detach "
                "it from its server and attach it again, so that neutron "
                "binds it again"
            )


@dataclasses.dataclass(frozen=True)
class Attach:
    """Plug a starting guest's port, and put its new device on it."""

    plug: Plug
    device: GuestDevice
    first_name: str
    """The device's name before ``vifname`` applied."""
    note: Note | None = None
    ends_detour: bool = False

    def run(self, host: Host) -> bool:
        """Return False if OVSDB may have a stale row with either name."""
        wiring, names = self.plug.wiring, {self.device.name, self.first_name}
        if self.note:
            notes.write(self.note)
        are_free = host.release_names(wiring, names)
        self.plug.run(host)
        host.attach(wiring, self.device)
        moved.forget(wiring.port_id)
        if self.ends_detour:
            Detour(wiring, is_wanted=False).run(host)
        return are_free


@dataclasses.dataclass(frozen=True)
class Announce:
    """Send a RARP. If that fails, the guest's own frames must do."""

    wiring: Wiring

    def run(self, host: Host) -> None:
        with contextlib.suppress(exceptions.XenbridgeError):
            return host.announce(self.wiring)
        port_id = self.wiring.port_id
        try:
            # Another process may be half way through a plug or an unplug.
            with host.locked(port_id):
                if host.recorded(port_id, expects_ovs=False):
                    host.announce(self.wiring)
        except exceptions.XenbridgeError as error:
            LOG.warning("A guest was not announced: %s", error)


@dataclasses.dataclass(frozen=True)
class Detour:
    """Send this host's frames for an absent guest to the network, or stop."""

    SECONDS: ClassVar[int] = 12
    """It ends by itself after this time, so a crash leaves nothing."""

    wiring: Wiring
    is_wanted: bool
    has_left: bool = False

    def run(self, host: Host) -> None:
        try:
            seconds = self.SECONDS if self.is_wanted else 0
            host.detour(self.wiring, seconds, self.has_left)
        except exceptions.XenbridgeError as error:
            LOG.warning("A moving guest may miss frames: %s", error)


@dataclasses.dataclass(frozen=True)
class SetGate(HostAction):
    wiring: Wiring
    gate: Gate

    def run(self, host: Host) -> None:
        host.set_gate(self.wiring, self.gate)


@dataclasses.dataclass(frozen=True)
class Unplug(HostAction):
    """Unplug a port, unless a guest runs on it."""

    wiring: Wiring
    reason: Reason = Reason.IDLE
    summary: str = ""

    def run(self, host: Host) -> None:
        with contextlib.suppress(InUseError):
            host.unplug(Target.of(self.wiring, self.reason))


@dataclasses.dataclass(frozen=True)
class ChangeNotes(HostAction):
    write: Note | None = None
    forget: Note | None = None
    summary: str = ""

    def run(self, host: Host) -> None:
        if self.write:
            notes.write(self.write)
        if self.forget:
            notes.forget(self.forget)


@dataclasses.dataclass(frozen=True)
class Take(NeutronAction):
    """Bind a port to this host, where its guest runs."""

    port_id: str
    arrival: Note | None = None
    holder: str | None = None
    """Take it only from this host, or with "" only while it is unbound."""
    guest: str = ""
    summary = "bound here"

    def run(self, neutron: Neutron) -> None:
        if port := neutron.port(self.port_id):
            if self.holder is not None and port.host not in (
                self.holder,
                neutron.host,
            ):
                raise exceptions.ConflictError(
                    f"port {port.id} has just been bound to {port.host}"
                )
            bindings.take(neutron, port, self.guest)
        if self.arrival:
            notes.mark_as_bound(self.arrival)


@dataclasses.dataclass(frozen=True)
class Reclaim(NeutronAction):
    """Bind a running guest's port here, if the port's host releases it."""

    unchecked: Note
    guest: Guest
    holder: str
    summary = "bound here, where its guest has started"


@dataclasses.dataclass(frozen=True)
class Unshare(NeutronAction):
    """End the move of a port that is bound here."""

    port_id: str
    summary = "no longer shared with another host"

    def run(self, neutron: Neutron) -> None:
        port = neutron.port(self.port_id)
        if port and port.host == neutron.host:
            bindings.unshare(neutron, port)


@dataclasses.dataclass(frozen=True)
class CancelArrival(NeutronAction):
    arrival: Note
    summary = "its guest has not arrived, so the move is undone"

    def run(self, neutron: Neutron) -> None:
        if port := neutron.port(self.arrival.port_id):
            bindings.unshare(neutron, port, neutron.host)
        notes.forget(self.arrival)


@dataclasses.dataclass(frozen=True)
class CancelDeparture(NeutronAction):
    departure: Departure
    summary = "its guest has stayed, so the move is undone"

    def run(self, neutron: Neutron) -> None:
        for port_id in self.departure.port_ids:
            Unshare(port_id).run(neutron)
        notes.forget_departure(self.departure.uuid)


Action = (
    Wait | Refuse | Attach | Announce | Detour | HostAction | NeutronAction
)

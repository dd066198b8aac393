# SPDX-License-Identifier: Apache-2.0
"""The source's part of a move: ``xenbridge migrate``, one guest at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
import contextlib
import dataclasses
import logging
import shlex
from typing import Any, NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.migration import files, link, ports
from os_vif_xenbridge.model.outcomes import FAILED, SKIPPED
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.neutron import view
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.ports import binding
from os_vif_xenbridge.reconcile import actions, notes
from os_vif_xenbridge.reconcile.wanted import PlugRequest
from os_vif_xenbridge.xen import domains
from os_vif_xenbridge.xen.domains import Domain
from os_vif_xenbridge.xen.guest_config import BridgeKey
from os_vif_xenbridge.xen.xenstore import Guest

LOG = logging.getLogger(__name__)

# The target waits `timeout` for the lock, for neutron and for each port.
_TIMEOUTS_FOR_A_REPLY = 4
_CHECKS_AT_ONCE = 8


class Outcome(NamedTuple):
    guest: str
    result: str
    detail: str = ""

    @property
    def is_trouble(self) -> bool:
        return self.result in (FAILED, SKIPPED)


def choose(word: str | None) -> list[Guest]:
    """Return the guest that a word means, or with None every guest.

    A guest whose move is unfinished counts, even if it has left.
    """
    # The largest go first, while the targets have the most room.
    present = sorted(domains.guests(), key=lambda each: -each.memory)
    known = {
        Guest(note.uuid, note.name): {note.name}
        for note in notes.departures()
        if all(each.uuid != note.uuid for each in present)
    } | {
        Guest(each.uuid, each.guest): {each.guest, str(each.domid)}
        for each in present
    }
    chosen = [
        guest
        for guest, words in known.items()
        if word is None or word in words or word.lower() == guest.uuid
    ]
    if word is not None and not chosen:
        raise exceptions.UsageError(
            f"no guest on this host has the name, UUID or domid {word!r}"
        )
    if word is not None and len({guest.uuid for guest in chosen}) > 1:
        raise exceptions.UsageError(
            f"{word!r} fits guests {chosen[0].uuid} and {chosen[1].uuid}: "
            "give the UUID"
        )
    return chosen


@dataclasses.dataclass(frozen=True)
class Mover:
    host: Host
    neutron: Callable[[], Neutron]
    targets: Sequence[str]
    dry_run: bool

    def move_all(self, guests: Sequence[Guest]) -> list[Outcome]:
        outcomes = []
        for number, guest in enumerate(guests, 1):
            LOG.info("%s: guest %d of %d", guest.name, number, len(guests))
            outcomes.append(Outcome(guest.name, *self._attempt(guest)))
            LOG.info("%s: %s: %s", *outcomes[-1])
        return outcomes

    def _attempt(self, guest: Guest) -> tuple[str, str]:
        try:
            if self.dry_run:
                return self._dry_run(guest)
            with notes.locked(guest.uuid, self._timeout) as lock:
                return self._move(guest, lock)
        except exceptions.XenbridgeError as error:
            return SKIPPED, str(error)

    def _dry_run(self, guest: Guest) -> tuple[str, str]:
        if (domain := domains.find(guest.uuid)) is None:
            return "would-migrate", "it has left: finish the move of its ports"
        request = self._request(domain, self._movable_nics(domain))
        steps = _steps(domain, request, self._roomiest(request))
        return "would-migrate", "; ".join(steps)

    def _roomiest(self, request: link.Request) -> str:
        """Return the target with the most room, of those that pass."""
        check = dataclasses.replace(request, verb="check")
        with futures.ThreadPoolExecutor(_CHECKS_AT_ONCE) as pool:
            replies = {
                target: pool.submit(link.ask, target, check, self._patience)
                for target in self.targets
            }
        rooms, causes = {}, []
        for target, reply in replies.items():
            try:
                rooms[target] = reply.result().get("room") or 0
            except exceptions.XenbridgeError as error:
                causes.append(str(error))
        if not rooms:
            raise exceptions.ConflictError("; ".join(causes))
        return max(rooms, key=rooms.__getitem__)

    def _move(self, guest: Guest, lock: int) -> tuple[str, str]:
        domain, note = domains.find(guest.uuid), notes.departure(guest.uuid)
        if domain is None:
            return self._conclude(note) if note else ("absent", "it has ended")
        if note and domain.is_running:
            self._cancel(note)
        request = self._request(domain, self._movable_nics(domain))
        name, *others = self.targets
        name = self._roomiest(request) if others else name
        commands = domains.migration_commands(domain, name)
        port_ids = [nic.port_id for nic in request.nics]
        note = notes.Departure(guest.uuid, guest.name, name, port_ids)
        notes.depart(note)
        with link.opened(name, request) as target:
            self._await_ready(target, note)
            LOG.info("%s: moving it with %s", guest.name, commands[0][0])
            failure = target.run_toolstack(commands, lock)
            if failure and (left := domains.find(guest.uuid)):
                return self._stay(left, note, target, failure)
            result, detail = self._conclude(note, target)
        return (
            (FAILED, f"{detail}: {failure}") if failure else (result, detail)
        )

    def _await_ready(self, target: link.Link, note: notes.Departure) -> None:
        LOG.info("%s: preparing %s", note.name, note.target)
        try:
            is_wired = target.reply(self._patience).get("is_wired")
        except exceptions.XenbridgeError:
            self._try_to_cancel(note)
            raise
        if not is_wired:
            LOG.info(
                "%s: neutron will wire it on %s only after the move",
                note.name,
                note.target,
            )

    def _stay(
        self,
        domain: Domain,
        note: notes.Departure,
        target: link.Link,
        failure: str,
    ) -> tuple[str, str]:
        if not domain.is_running:
            return FAILED, f"{_undecided(domain)} ({failure})"
        self._announce(note)
        with contextlib.suppress(exceptions.XenbridgeError):
            target.reply(self._patience)
        self._try_to_cancel(note)
        return FAILED, f"it still runs here: {failure}"

    def _announce(self, note: notes.Departure) -> None:
        """Announce the guest here again, since the target may have done so."""
        for port_id in note.port_ids:
            try:
                if wiring := self.host.recorded(port_id, expects_ovs=False):
                    actions.Announce(wiring).run(self.host)
            except exceptions.XenbridgeError as error:
                LOG.warning("%s: %s", note.name, error)

    def _cancel(self, note: notes.Departure) -> None:
        """End a move whose guest has stayed here."""
        if note.port_ids:
            actions.CancelDeparture(note).run(self.neutron())
        notes.forget_departure(note.uuid)

    def _try_to_cancel(self, note: notes.Departure) -> None:
        try:
            self._cancel(note)
        except exceptions.XenbridgeError as error:
            LOG.warning(
                "%s: the daemon will end the move in neutron later: %s",
                note.name,
                error,
            )

    def _conclude(
        self, note: notes.Departure, target: link.Link | None = None
    ) -> tuple[str, str]:
        """End a move whose guest has left this host."""
        try:
            reply = self._settle(note, target)
            if reply.get("runs_here") or not target:
                for port_id in note.port_ids:
                    ports.release(self.host, port_id)
        except exceptions.XenbridgeError as error:
            return FAILED, (
                f"it has left for {note.target}, but the move is not "
                f"finished: {error}: run this again"
            )
        notes.forget_departure(note.uuid)
        if reply.get("runs_here"):
            parts = f"it runs on {note.target}", reply.get("remark")
            return "migrated", ": ".join(filter(None, parts))
        if target:
            return FAILED, f"it runs neither here nor on {note.target}"
        return "absent", f"it left for {note.target} in an earlier run"

    def _settle(
        self, note: notes.Departure, target: link.Link | None
    ) -> dict[str, Any]:
        if target:
            # If only the connection is lost, a new one will do.
            with contextlib.suppress(exceptions.UnavailableError):
                return target.reply(self._patience)
        request = link.Request("settle", note.uuid, note.name)
        try:
            return link.ask(note.target, request, self._patience)
        except exceptions.UnavailableError:
            if target or not self._have_ports_left(note):
                raise
        return {}

    def _have_ports_left(self, note: notes.Departure) -> bool:
        """Return True if the daemons have ended the move."""
        if not note.port_ids:
            return False
        neutron = self.neutron()
        found = neutron.ports_with("id", note.port_ids)
        return all(port.host != neutron.host for port in found)

    def _movable_nics(self, domain: Domain) -> list[Nic]:
        domains.require_own_uuid(domain)
        if not domain.is_running:
            raise exceptions.ConflictError(_undecided(domain))
        deadline = Deadline.after(self._timeout)
        nics = ports.of_guest(self.host.snapshot(), domain, deadline)
        # A guest cannot start without its interim bridges.
        if not nics:
            files.require_guarded(domain, deadline)
        for nic in nics:
            self._require_ours(nic)
        return nics

    def _require_ours(self, nic: Nic) -> None:
        neutron = self.neutron()
        port = binding.existing(neutron, nic.wiring.port_id)
        if nic.belongs_to_nova(view.server_id(port, self.host.settings)):
            raise exceptions.ConflictError(
                "it is nova's: use 'openstack server migrate'"
            )
        if port.host != neutron.host:
            raise exceptions.ConflictError(
                f"port {port.id} is not bound to this host: see 'xenbridge "
                "check --from-neutron'"
            )

    def _request(self, domain: Domain, nics: Sequence[Nic]) -> link.Request:
        wanted = [_plug_request(domain, nic) for nic in nics]
        return link.Request(
            *("receive", domain.uuid, domain.name, domain.is_libvirts),
            nics=wanted,
            memory=domain.memory,
            file=files.of_guest(domain),
        )

    @property
    def _timeout(self) -> float:
        return self.host.settings.timeout

    @property
    def _patience(self) -> float:
        return _TIMEOUTS_FOR_A_REPLY * self._timeout


def _steps(domain: Domain, request: link.Request, host: str) -> Iterator[str]:
    port_ids = [nic.port_id for nic in request.nics]
    if file := request.file:
        yield (
            f"give {host} {file.path}" + " and its autostart" * file.autostarts
        )
    yield from (f"plug port {port_id} on {host}" for port_id in port_ids)
    for command in domains.migration_commands(domain, host):
        yield f"run {shlex.join(command)}"
    for port_id in port_ids:
        yield f"bind port {port_id} there, announce it, and unplug it here"


def _plug_request(domain: Domain, nic: Nic) -> PlugRequest:
    key = BridgeKey.from_wiring(nic.wiring)
    return PlugRequest(
        **dataclasses.asdict(key),
        mac=nic.wiring.mac,
        instance_id=domain.uuid,
        name=domain.name,
    )


def _undecided(domain: Domain) -> str:
    if domain.is_paused:
        return "it is paused: unpause it, if it runs on no other host"
    return (
        f"its domain {domain.name!r} is in state {domain.state}, so nothing "
        "was touched: compare 'xl list' on both hosts"
    )

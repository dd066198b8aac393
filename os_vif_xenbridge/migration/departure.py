# SPDX-License-Identifier: Apache-2.0
"""The source's part of a move: ``xenbridge migrate``, one guest at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
import contextlib
import dataclasses
import logging
import shlex
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.migration import link, ports
from os_vif_xenbridge.model.outcomes import FAILED, SKIPPED
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.neutron import view
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.ports import binding
from os_vif_xenbridge.reconcile import actions, notes
from os_vif_xenbridge.reconcile.wanted import PlugRequest
from os_vif_xenbridge.xen import autostart, domains
from os_vif_xenbridge.xen.domains import Domain
from os_vif_xenbridge.xen.guest_config import BridgeKey
from os_vif_xenbridge.xen.xenstore import Guest

LOG = logging.getLogger(__name__)

# The target waits `timeout` for the lock, for neutron and for each port.
_TIMEOUTS_FOR_A_REPLY = 4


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
    present = domains.guests()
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
    target: str
    dry_run: bool

    def move_all(self, guests: Sequence[Guest]) -> list[Outcome]:
        outcomes = []
        for number, guest in enumerate(guests, 1):
            LOG.info("%s: guest %d of %d", guest.name, number, len(guests))
            outcomes.append(Outcome(guest.name, *self._attempt(guest)))
            LOG.info("%s: %s", guest.name, outcomes[-1].result)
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
        check = dataclasses.replace(request, verb="check")
        with link.opened(self.target, check) as target:
            target.reply(self._patience)
        return "would-migrate", "; ".join(self._steps(domain, request))

    def _steps(self, domain: Domain, request: link.Request) -> Iterator[str]:
        port_ids = [nic.port_id for nic in request.nics]
        yield from (f"plug port {p} on {self.target}" for p in port_ids)
        command = domains.migration_command(domain, self.target)
        yield f"run {shlex.join(command)}"
        for port_id in port_ids:
            yield f"bind port {port_id} there, announce it, and unplug it here"

    def _move(self, guest: Guest, lock: int) -> tuple[str, str]:
        domain, note = domains.find(guest.uuid), notes.departure(guest.uuid)
        if domain is None:
            return self._conclude(note) if note else ("absent", "it has ended")
        if note and domain.is_running:
            self._cancel(note)
        nics = self._movable_nics(domain)
        request = self._request(domain, nics)
        command = domains.migration_command(domain, self.target)
        port_ids = [nic.port_id for nic in request.nics]
        note = notes.Departure(guest.uuid, guest.name, self.target, port_ids)
        notes.depart(note)
        with link.opened(self.target, request) as target:
            self._await_ready(target, note)
            LOG.info("%s: moving it with %s", guest.name, command[0])
            failure = target.run_toolstack(command, lock)
            if failure and (left := domains.find(guest.uuid)):
                return self._stay(left, note, target, failure)
            self._release_early(nics)
            return self._conclude(note, target)

    def _release_early(self, nics: Sequence[Nic]) -> None:
        """Until then the agent hands this host's frames to the uplink.

        OVN sends them to both hosts, and needs the old one meanwhile.
        """
        # The guest has left, so a failure is `_conclude`'s to report.
        with contextlib.suppress(exceptions.XenbridgeError):
            for nic in nics:
                if not _is_bound_by_ovn(nic):
                    ports.release(self.host, nic.wiring.port_id)

    def _await_ready(self, target: link.Link, note: notes.Departure) -> None:
        LOG.info("%s: preparing %s", note.name, self.target)
        try:
            is_wired = target.reply(self._patience).get("is_wired")
        except exceptions.XenbridgeError:
            self._try_to_cancel(note)
            raise
        if not is_wired:
            LOG.info(
                "%s: neutron will wire it on %s only after the move",
                note.name,
                self.target,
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
            autostart.disable(note.port_ids)
            runs_there = self._settle(note, target)
            for port_id in note.port_ids if runs_there else ():
                ports.release(self.host, port_id)
        except exceptions.XenbridgeError as error:
            return FAILED, (
                f"it has left for {note.target}, but the move is not "
                f"finished: {error}: run this again"
            )
        notes.forget_departure(note.uuid)
        if runs_there:
            return "migrated", f"it runs on {note.target}"
        return FAILED, f"it runs neither here nor on {note.target}"

    def _settle(self, note: notes.Departure, target: link.Link | None) -> bool:
        if target:
            # If only the connection is lost, a new one will do.
            with contextlib.suppress(exceptions.UnavailableError):
                return bool(target.reply(self._patience).get("runs_here"))
        request = link.Request("settle", note.uuid, note.name)
        with link.opened(note.target, request) as again:
            return bool(again.reply(self._patience).get("runs_here"))

    def _movable_nics(self, domain: Domain) -> list[Nic]:
        domains.require_own_uuid(domain)
        if not domain.is_running:
            raise exceptions.ConflictError(_undecided(domain))
        nics = ports.of_guest(
            self.host.snapshot(), domain, Deadline.after(self._timeout)
        )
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
            "receive", domain.uuid, domain.name, domain.is_libvirts, wanted
        )

    @property
    def _timeout(self) -> float:
        return self.host.settings.timeout

    @property
    def _patience(self) -> float:
        return _TIMEOUTS_FOR_A_REPLY * self._timeout


def _is_bound_by_ovn(nic: Nic) -> bool:
    uplink = nic.link.uplink
    return bool(uplink and uplink.needs_no_tag and not nic.wiring.is_trunk)


def _plug_request(domain: Domain, nic: Nic) -> PlugRequest:
    key = BridgeKey.from_wiring(nic.wiring)
    return PlugRequest(
        **dataclasses.asdict(key),
        mac=nic.wiring.mac,
        instance_id=domain.uuid,
        name=domain.name,
    )


def _undecided(domain: Domain) -> str:
    if domain.is_paused and domain.name == domain.guest:
        return "it is paused: unpause it, if it runs on no other host"
    return (
        f"its domain {domain.name!r} is in state {domain.state}, so nothing "
        "was touched: compare 'xl list' on both hosts"
    )

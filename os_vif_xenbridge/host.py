# SPDX-License-Identifier: Apache-2.0
"""One hypervisor: runs its back ends in order, under one deadline."""

from __future__ import annotations

from collections.abc import Collection
import contextlib
import dataclasses
import threading
import time
from typing import Any
import weakref

from oslo_log import log as logging

from os_vif_xenbridge import (
    backend,
    config,
    differences,
    exceptions,
    marks,
    undo,
)
from os_vif_xenbridge.backend import Backend, Call, Part, Target
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.differences import Code, Difference
from os_vif_xenbridge.linux.backend import LinuxBackend
from os_vif_xenbridge.ovs.backend import OvsBackend
from os_vif_xenbridge.snapshot import HostSnapshot, Nic, Sender, Stray, Trace
from os_vif_xenbridge.wiring import USUAL_BRIDGE, Kind, LinkType, Wiring
from os_vif_xenbridge.xapi.backend import XapiBackend

LOG = logging.getLogger(__name__)

# OVSDB's marks rank first, since an alias may have lost the VM's name.
_READING_ORDER = (Part.OVS, Part.LINUX, Part.XAPI)

_Taken = dict[Part, Any]
"""The snapshot of each back end that is in use."""


class Host:
    """:param ends_by: when every call must end, whatever ``timeout`` says."""

    def __init__(
        self, settings: config.Settings, ends_by: Deadline | None = None
    ) -> None:
        self.settings = settings
        self._ends_by = ends_by
        linux = None if settings.is_remote else LinuxBackend(settings)
        self.backends: dict[Part, Backend[Any]] = {}
        if linux:
            self.backends[Part.LINUX] = linux
        self.backends[Part.OVS] = ovs = OvsBackend(settings, linux)
        self._datapath = ovs.datapath
        if settings.xenapi_url:
            self.backends[Part.XAPI] = XapiBackend(settings)
        self._port_locks: weakref.WeakValueDictionary[str, threading.Lock]
        self._port_locks = weakref.WeakValueDictionary()
        self._port_locks_lock = threading.Lock()

    def plug(
        self,
        wiring: Wiring,
        *,
        stray: Stray | None = None,
        is_repair: bool = False,
    ) -> None:
        """Give a NIC its wiring, or raise and leave the host as it was."""
        started, deadline = time.monotonic(), self._deadline()
        call = Call(deadline.leaving_time_to_undo(), stray, is_repair)
        undo_by_backend: list[list[backend.Step]] = []
        with self._only_call_for(wiring.port_id, call.deadline) as held:
            try:
                wiring = self._as_plugged(wiring, call.deadline)
                for part in self._plugging_order(wiring):
                    call.undo = []
                    undo_by_backend.append(call.undo)
                    self.backends[part].plug(wiring, call)
            except BaseException:
                release = held.pop_all().close
                undo.run(wiring.port_id, undo_by_backend, deadline, release)
                raise
            for step in call.finish:
                step(deadline)
        _log("Plugged", wiring.port_id, wiring.instance_id, call, started)

    def unplug(
        self,
        port_id: str,
        kind: Kind,
        instance_id: str | None = None,
        *,
        is_orphan: bool = False,
        hands_back: bool = False,
    ) -> None:
        """Remove all that is marked as a port's."""
        started, call = time.monotonic(), Call(self._deadline())
        with self._only_call_for(port_id, call.deadline):
            recorded = self._recorded(port_id, call.deadline, Part.LINUX)
            target = Target(
                port_id, kind, instance_id, recorded, is_orphan, hands_back
            )
            for part in reversed(self.backends.values()):
                part.unplug(target, call)
            for step in call.finish:
                step(call.deadline)
        _log("Unplugged", port_id, instance_id, call, started)

    def snapshot(
        self, bridge: str = USUAL_BRIDGE, without: Collection[Part] = ()
    ) -> HostSnapshot:
        """Read each back end once; `bridge` is the integration bridge."""
        taken = self._take(None, without)
        host = HostSnapshot(integration_bridge=bridge)
        for part, snapshot in taken.items():
            _add_nics(self.backends[part].marks(snapshot), host)
        host.nics = dict(sorted(host.nics.items()))
        return self._described(taken, host)

    def inspect(self, host: HostSnapshot) -> HostSnapshot:
        """Add to a snapshot what the kernel and ovs-vswitchd are doing."""
        for part in self.backends.values():
            part.inspect(host, self._deadline())
        return host

    def trace(self, bridge: str, port: str, sender: Sender) -> Trace:
        """Ask what an OVS bridge would do with a frame. None is sent."""
        return self._datapath.trace(bridge, port, sender, self._deadline())

    def senders(self, bridge: str, ports: Collection[str]) -> list[Sender]:
        """Return the sources of what has lately come in on these ports."""
        return self._datapath.senders(bridge, ports, self._deadline())

    def look_at(self, nic: Nic, without: Collection[Part] = ()) -> Nic:
        """Fill in one NIC, plugged or not, as `snapshot` would."""
        host = HostSnapshot(nics={nic.wiring.port_id: nic})
        self._described(self._take(nic.wiring, without), host)
        return nic

    def rehearse(
        self, wiring: Wiring, stray: Stray | None = None
    ) -> list[Difference]:
        """Return what a plug would mend, or raise what it would."""
        wiring = self._as_plugged(wiring, self._deadline())
        nic = self.look_at(Nic(wiring, stray))
        differences.require_mendable(nic.differences)
        return nic.differences

    def recorded(self, port_id: str, ask_ovs: bool = True) -> Wiring | None:
        """Read a port's mark again: nova may have changed or unplugged it."""
        parts = (Part.OVS, Part.LINUX) if ask_ovs else (Part.LINUX,)
        return self._recorded(port_id, self._deadline(), *parts)

    def probe(self, part: Part) -> str:
        return self.backends[part].probe(self._deadline())

    def close(self) -> None:
        with self._port_locks_lock:
            busy = list(self._port_locks.values())
        # An undo may still be running.
        deadline = Deadline.after(0).with_time_to_undo()
        for lock in busy:
            if lock.acquire(timeout=deadline.remaining()):
                lock.release()
        for part in reversed(self.backends.values()):
            part.close()

    def _plugging_order(self, wiring: Wiring) -> list[Part]:
        parts = self._parts_of(wiring)
        if Part.XAPI in parts and Part.OVS in parts:
            # XAPI's VIF.move leaves the emulated device where it was.
            parts.append(Part.OVS)
        return parts

    def _as_plugged(self, wiring: Wiring, deadline: Deadline) -> Wiring:
        """Return the wiring with the link type that the port has already.

        Replacing the link would cut a running guest off until neutron has
        wired the new one.
        """
        parts = [Part.LINUX]
        if wiring.link_type is LinkType.VETH:
            parts.append(Part.OVS)
        found = self._recorded(wiring.port_id, deadline, *parts)
        if found is None:
            return wiring
        if found.kind is not wiring.kind:
            raise exceptions.ConflictError(
                f"port {wiring.port_id} is plugged as {found.kind.value}: "
                f"unplug it before plugging it as {wiring.kind.value}"
            )
        return dataclasses.replace(wiring, link_type=found.link_type)

    def _parts_of(self, wiring: Wiring) -> list[Part]:
        if wiring.needs_netlink and self.settings.is_remote:
            raise Difference(
                Code.NEEDS_DOM0,
                f"port {wiring.port_id}",
                "no Linux devices in dom0 while xenapi_url is remote",
                "a wiring that needs them",
                "use a VIFOpenVSwitch without create_tap, and "
                "link_type = patch",
            ).as_error()
        return [k for k, part in self.backends.items() if part.holds(wiring)]

    def _take(self, only: Wiring | None, without: Collection[Part]) -> _Taken:
        taken = {
            part: self.backends[part].snapshot(self._deadline(), only)
            for part in _READING_ORDER
            if part in self.backends and part not in without
        }
        return {k: found for k, found in taken.items() if found is not None}

    def _described(self, taken: _Taken, host: HostSnapshot) -> HostSnapshot:
        host.is_remote = self.settings.is_remote
        host.has_ovs = Part.OVS in taken
        host.has_xapi = Part.XAPI in self.backends
        for part, snapshot in taken.items():
            self.backends[part].describe(snapshot, host)
        for nic in host.nics.values():
            try:
                nic.differences = [
                    difference
                    for part in self._parts_of(nic.wiring)
                    if part in taken
                    for difference in self.backends[part].compare(
                        taken[part], nic
                    )
                ]
            except exceptions.ConflictError as error:
                # A port that cannot be compared must not hide the others.
                nic.differences = [_difference_of(error)]
        return host

    def _recorded(
        self, port_id: str, deadline: Deadline, *parts: Part
    ) -> Wiring | None:
        found = (
            self.backends[part].recorded(port_id, deadline)
            for part in parts
            if part in self.backends
        )
        return next(filter(None, found), None)

    def _deadline(self) -> Deadline:
        return self._ends_by or Deadline.after(self.settings.timeout)

    def _only_call_for(
        self, port_id: str, deadline: Deadline
    ) -> contextlib.ExitStack:
        with self._port_locks_lock:
            lock = self._port_locks.setdefault(port_id, threading.Lock())
        if not lock.acquire(timeout=deadline.remaining()):
            raise exceptions.TimedOutError(
                f"port {port_id}: an earlier call for it is still running"
            )
        held = contextlib.ExitStack()
        held.callback(lock.release)
        return held


def _add_nics(by_name: dict[str, str], host: HostSnapshot) -> None:
    """Take each port's first good mark, the interim bridge's for choice."""
    for name in sorted(by_name, key=lambda name: not name.startswith("xbr")):
        port_id = marks.owner(by_name[name])
        if port_id is None or port_id in host.nics:
            continue
        try:
            host.nics[port_id] = Nic(marks.decode(by_name[name]))
        except exceptions.ConflictError as error:
            host.unreadable.setdefault(port_id, _difference_of(error))
        else:
            host.unreadable.pop(port_id, None)


def _difference_of(error: exceptions.ConflictError) -> Difference:
    if error.difference is None:
        raise error
    return error.difference


def _log(
    verb: str,
    port_id: str,
    instance_id: str | None,
    call: Call,
    started: float,
) -> None:
    if call.changes:
        LOG.info(
            "%s port %s of instance %s in %.3f s: %s",
            verb,
            port_id,
            instance_id or "(unknown)",
            time.monotonic() - started,
            ", ".join(dict.fromkeys(call.changes)),
        )

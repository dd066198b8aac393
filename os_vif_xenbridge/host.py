# SPDX-License-Identifier: Apache-2.0
"""One hypervisor: runs the back ends that a wiring needs, in order."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
import threading
import weakref

from oslo_log import log as logging

from os_vif_xenbridge import backend, config, exceptions, wiring
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import kernel
from os_vif_xenbridge.ovs import switch
from os_vif_xenbridge.xapi import pool

LOG = logging.getLogger(__name__)


class Host:
    def __init__(self, settings: config.Settings) -> None:
        self.settings = settings
        self.pool = pool.Pool(settings) if settings.xenapi_url else None
        self.is_remote = self.pool is not None and self.pool.is_remote
        self.kernel = kernel.Kernel(settings)
        self.switch = switch.Switch(
            settings, None if self.is_remote else self.kernel
        )
        self._port_locks: weakref.WeakValueDictionary[str, threading.Lock]
        self._port_locks = weakref.WeakValueDictionary()
        self._port_locks_lock = threading.Lock()

    def plug(self, nic: wiring.Wiring) -> None:
        """Give a NIC its wiring, or raise and leave the host as it was."""
        deadline = Deadline.after(self.settings.timeout)
        work = deadline.leaving_time_to_undo()
        undo: list[backend.Undo] = []
        with self._only_call_for(nic.port_id, work):
            try:
                self._plug(self.as_plugged(nic, work), work, undo)
            except BaseException:
                _take_back(nic, undo, deadline)
                raise

    def _plug(
        self, nic: wiring.Wiring, deadline: Deadline, undo: list[backend.Undo]
    ) -> None:
        for part in self.backends_for(nic):
            part.plug(nic, deadline, undo)
        if self.pool:
            # XAPI's VIF.move leaves the emulated device where it was.
            self.switch.plug(nic, deadline, undo)

    def unplug(
        self, port_id: str, kind: wiring.Kind, instance_id: str | None = None
    ) -> None:
        """Remove all that is marked as a port's.

        `kind` matters only when the kernel holds no trace of the port. It
        then says whether this host has an Open vSwitch to ask.
        """
        deadline = Deadline.after(self.settings.timeout)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._only_call_for(port_id, deadline))
            if self.pool:
                stack.enter_context(
                    self.pool.unplugging(port_id, instance_id, deadline)
                )
            found = self._in_kernel(port_id)
            if found.needs_ovs if found else self._may_use_ovs(port_id, kind):
                self.switch.unplug(port_id, deadline, found)
            if not self.is_remote:
                self._remove_orphaned_local_port(port_id, deadline)
                self.kernel.unplug(port_id, deadline)

    def backends_for(self, nic: wiring.Wiring) -> list[backend.Backend]:
        """Return the back ends that hold a wiring, in plugging order."""
        if self.is_remote and nic.needs_netlink:
            raise exceptions.ConflictError(
                f"port {nic.port_id} needs Linux devices in dom0, which "
                "cannot be made from here while xenapi_url is remote: use "
                "a VIFOpenVSwitch without create_tap, and link_type = patch"
            )
        parts: list[backend.Backend | None] = [
            self.kernel if nic.needs_netlink else None,
            self.switch if nic.needs_ovs else None,
            self.pool,
        ]
        return [part for part in parts if part]

    def as_plugged(
        self, nic: wiring.Wiring, deadline: Deadline
    ) -> wiring.Wiring:
        """Return the wiring with the link type that the port has already.

        Replacing the link would cut a running guest off until neutron has
        wired the new one.
        """
        found = self._in_kernel(nic.port_id)
        if found is None and nic.link_type is wiring.LinkType.VETH:
            found = self.switch.recorded(nic.port_id, deadline)
        if found is None:
            return nic
        if found.kind is not nic.kind:
            raise exceptions.ConflictError(
                f"port {nic.port_id} is plugged as {found.kind.value}: "
                f"unplug it before plugging it as {nic.kind.value}"
            )
        return dataclasses.replace(nic, link_type=found.link_type)

    def close(self) -> None:
        for part in (self.pool, self.switch, self.kernel):
            if part:
                part.close()

    def _in_kernel(self, port_id: str) -> wiring.Wiring | None:
        return None if self.is_remote else self.kernel.recorded(port_id)

    def _remove_orphaned_local_port(
        self, port_id: str, deadline: Deadline
    ) -> None:
        name = wiring.interim_bridge_name(port_id)
        if self.kernel.has_local_port(port_id) and not self.switch.read(
            lambda view: view.port(name), deadline
        ):
            self.kernel.remove_local_port(port_id, deadline)

    def _may_use_ovs(self, port_id: str, kind: wiring.Kind) -> bool:
        return (
            kind is not wiring.Kind.LINUX_BRIDGE
            or self.is_remote
            or self.kernel.has_local_port(port_id)
        )

    @contextlib.contextmanager
    def _only_call_for(
        self, port_id: str, deadline: Deadline
    ) -> Iterator[None]:
        with self._port_locks_lock:
            lock = self._port_locks.setdefault(port_id, threading.Lock())
        if not lock.acquire(timeout=deadline.remaining()):
            raise exceptions.TimedOutError(
                f"port {port_id}: an earlier call for it is still running"
            )
        try:
            yield
        finally:
            lock.release()


def _take_back(
    nic: wiring.Wiring, undo: list[backend.Undo], deadline: Deadline
) -> None:
    for step in reversed(undo):
        try:
            step(deadline)
        except exceptions.XenbridgeError as error:
            LOG.warning(
                "The failed plug of port %s is not wholly undone; the next "
                "plug or unplug will finish it: %s",
                nic.port_id,
                error,
            )

# SPDX-License-Identifier: Apache-2.0
"""Bind a port in neutron, and wait until it is active."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import logging
from typing import TypeVar

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.neutron.connection import TemporaryError
from os_vif_xenbridge.reconcile.wanted import PlugRequest

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_PAUSE = 0.5


@contextlib.contextmanager
def completed(
    neutron: Neutron, request: PlugRequest, settings: Settings, dry_run: bool
) -> Iterator[tuple[PlugRequest, NeutronPort | None]]:
    """Bind the port, and yield the filled-in request and the bound port.

    If the block fails, the port is as it was.
    """
    before = port = existing(neutron, request.port_id)
    _require_usable(port, request, neutron.host)
    # Beside nova, the instance's UUID would make it look like a server's port.
    uuid = "" if settings.compute_driver else request.instance_id
    guest, seconds = request.name or uuid or "", settings.timeout
    is_changed = not _is_bound(port, neutron.host)
    if dry_run and not port.host:
        LOG.info("would bind port %s to %s", port.id, neutron.host)
    try:
        if not dry_run:
            port = _bind(neutron, port, guest, seconds)
        filled_in = _filled_in(request, port, neutron.mtu(port))
        yield filled_in, port if port.host else None
    except BaseException:
        if is_changed and not dry_run:
            _restore(neutron, before, seconds)
        raise


def _is_bound(port: NeutronPort, host: str) -> bool:
    return port.host == host and bool(port.device_owner)


def _bind(
    neutron: Neutron, port: NeutronPort, guest: str, seconds: float
) -> NeutronPort:
    def bind(port: NeutronPort) -> NeutronPort:
        _require_free(port, neutron.host)
        if _is_bound(port, neutron.host):
            return port
        return bindings.take(neutron, port, guest)

    try:
        return bind(port)
    except TemporaryError:
        # Only the reply may be lost. If so, there is nothing left to change.
        return _retrying(lambda: bind(existing(neutron, port.id)), seconds)


def _retrying(request: Callable[[], T], seconds: float) -> T:
    for _ in Deadline.after(seconds).polling(_MAX_PAUSE):
        try:
            return request()
        except TemporaryError as error:
            failure = error
    raise failure


def await_ready(
    host: Host, neutron: Neutron, wiring: Wiring, seconds: float
) -> None:
    """Wait until neutron has wired the port here, for ``plug --wait``."""
    deadline = Deadline.after(seconds)
    for _ in deadline.polling(_MAX_PAUSE):
        try:
            port = _enabled(neutron, wiring.port_id)
        except TemporaryError as error:
            obstacle = f"its status is unknown ({error})"
            continue
        obstacle = f"it is still {port.status}"
        if port.host != neutron.host:
            obstacle = f"it is bound to {port.host or 'no host'}"
        elif port.status == "ACTIVE":
            # It may be ACTIVE from before this uplink was made.
            return await_proof(host, wiring, max(deadline.remaining(), 1))
    raise exceptions.TimedOutError(
        f"port {wiring.port_id} is plugged, but after {seconds:g} s "
        f"{obstacle}: see that neutron's agent runs on {neutron.host}"
    )


def await_proof(host: Host, wiring: Wiring, seconds: float) -> None:
    for _ in Deadline.after(seconds).polling(0.1):
        if not (lack := host.proof(wiring).lack):
            return
    raise exceptions.TimedOutError(
        f"port {wiring.port_id} is plugged, but after {seconds:.0f} s {lack}"
    )


def _enabled(neutron: Neutron, port_id: str) -> NeutronPort:
    port = existing(neutron, port_id)
    if not port.is_enabled:
        raise exceptions.ConflictError(
            f"port {port.id} is plugged, but disabled: run 'openstack port "
            f"set --enable {port.id}'"
        )
    return port


def existing(neutron: Neutron, name_or_id: str) -> NeutronPort:
    if port := neutron.port(name_or_id):
        return port
    raise exceptions.UsageError(
        f"neutron shows no port with the name or id {name_or_id!r}"
    )


def _require_usable(
    port: NeutronPort, request: PlugRequest, host: str
) -> None:
    if request.mac and request.mac.lower() != port.mac:
        raise exceptions.UsageError(
            f"port {port.id} has MAC address {port.mac}, not {request.mac}"
        )
    _require_free(port, host)
    if port.obstacle:
        raise exceptions.ConflictError(f"port {port.id} {port.obstacle}")


def _require_free(port: NeutronPort, host: str) -> None:
    if port.host not in ("", host):
        raise exceptions.ConflictError(
            f"port {port.id} is bound to {port.host}, and this is {host}: if "
            f"no guest uses it there, run 'openstack port set --host {host} "
            f"{port.id}'"
        )


def _filled_in(
    request: PlugRequest, port: NeutronPort, mtu: int | None
) -> PlugRequest:
    instance_id = port.device_id.lower()
    return dataclasses.replace(
        request,
        port_id=port.id,
        mac=port.mac,
        instance_id=request.instance_id
        or (instance_id if naming.UUID.fullmatch(instance_id) else None),
        mtu=mtu if request.mtu is None else request.mtu,
    )


def _restore(neutron: Neutron, before: NeutronPort, seconds: float) -> None:
    try:
        _retrying(lambda: bindings.give_back(neutron, before), seconds)
    except exceptions.XenbridgeError as error:
        LOG.warning(
            "port %s may stay bound to this host: %s", before.id, error
        )

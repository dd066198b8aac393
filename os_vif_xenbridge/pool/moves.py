# SPDX-License-Identifier: Apache-2.0
"""Plug a port from neutron on a member that its VM may be about to move to.

The port stays bound where it is until XAPI runs the VM here. Meanwhile it is
shared, so that this member's agent wires and filters it too.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.pool import PoolGuest
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.ports import binding
from os_vif_xenbridge.reconcile import wanted
from os_vif_xenbridge.reconcile.wanted import PlugRequest

LOG = logging.getLogger(__name__)

_Completed = tuple[PlugRequest, NeutronPort | None]


@contextlib.contextmanager
def completed(
    host: Host,
    neutron: Neutron,
    request: PlugRequest,
    seconds: float,
    dry_run: bool,
) -> Iterator[_Completed]:
    """Do as `binding.completed` does, with what XAPI knows of the port."""
    port = neutron.port(request.port_id) if host.settings.xenapi_url else None
    guest = host.pool().guest_of(port.id) if port else None
    if port and guest:
        is_move = _is_move(host, neutron, request, port, guest)
        if is_move and (dry_run or not guest.is_here):
            with _shared(neutron, port, dry_run):
                yield (
                    wanted.request_for_vm(port, guest, neutron.mtu(port)),
                    port,
                )
            return
        if is_move:
            bindings.take(neutron, port)
        elif _cancels_move(neutron, port, guest) and not dry_run:
            bindings.unshare(neutron, port)
    with binding.completed(neutron, request, seconds, dry_run) as result:
        full, bound = result
        yield (_with_guest(host, full, guest) if port else full), bound


def _is_with_another_member(
    host: Host, neutron: Neutron, port: NeutronPort
) -> bool:
    """Return True if the port is bound elsewhere, but within the pool.

    There XAPI knows best where the VM runs. Any other host may have been given
    the port on purpose.
    """
    return port.host not in ("", neutron.host) and host.pool().has_member(
        port.host
    )


def _is_move(
    host: Host,
    neutron: Neutron,
    request: PlugRequest,
    port: NeutronPort,
    guest: PoolGuest,
) -> bool:
    is_same_nic = (
        (request.instance_id or "").lower() in ("", guest.instance_id)
        and request.name in (None, guest.name)
        and request.mac.lower() in ("", port.mac)
    )
    return is_same_nic and _is_with_another_member(host, neutron, port)


def _cancels_move(
    neutron: Neutron, port: NeutronPort, guest: PoolGuest
) -> bool:
    is_leaving = port.host == neutron.host and bindings.destination(port)
    return bool(is_leaving) and not guest.is_elsewhere


@contextlib.contextmanager
def _shared(
    neutron: Neutron, port: NeutronPort, dry_run: bool
) -> Iterator[None]:
    bindings.require_bindable(neutron, port)
    LOG.info(
        "port %s stays bound to %s until its VM runs on %s",
        *(port.id, port.host, neutron.host),
    )
    if dry_run:
        yield
        return
    try:
        if not bindings.share(neutron, port):
            LOG.warning(
                "the VM will have no network for a moment after that: the "
                "role service avoids this"
            )
        yield
    except BaseException:
        with contextlib.suppress(exceptions.XenbridgeError):
            if now := neutron.port(port.id):
                bindings.unshare(neutron, now, neutron.host)
        raise


def _with_guest(
    host: Host, request: PlugRequest, guest: PoolGuest | None
) -> PlugRequest:
    """Fill in the VM's UUID, which outlasts a change of its name."""
    if request.instance_id:
        return request
    if request.name and (guest is None or guest.name != request.name):
        guest = host.pool().guest_called(request.name)
    if guest is None:
        LOG.warning(
            "no VM gets port %s yet: give --name with the name of one VM, or "
            "--instance with its UUID",
            request.port_id,
        )
        return request
    return dataclasses.replace(
        request, instance_id=guest.instance_id, name=guest.name
    )

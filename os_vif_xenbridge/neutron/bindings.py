# SPDX-License-Identifier: Apache-2.0
"""Move a port's binding in neutron. Each function can be repeated.

Neutron wires a port on two hosts at once if the port has an inactive binding
and ``migrating_to``. Its default policy keeps both for the role ``service``.
"""

from __future__ import annotations

import re

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.neutron.connection import ForbiddenError

OWNER = "compute:xen"
"""The agent's extensions and DVR ignore a port with no compute: owner."""

_COMPUTE = "compute:"
_MIGRATING_TO = "migrating_to"
_OLD_SHARED_OWNER = re.compile(r"xenbridge:to=([^:]+):(compute:.*)")
"""Release 2.0 shared a plain admin's port by this device owner."""
_OVS_AGENT = "Open vSwitch agent"


def require_bindable(neutron: Neutron, port: NeutronPort) -> None:
    """Raise unless this host could take the port. Nothing is changed."""
    mapped = {p for agent in neutron.live_agents() for p in agent.physnets}
    for physnet in sorted(neutron.physical_networks(port) - mapped):
        raise exceptions.ConflictError(
            f"port {port.id} is on the physical network {physnet}, for which "
            f"neutron's agent on {neutron.host} has no mapping"
        )
    neutron.require_right_to_bind(port)


def share(neutron: Neutron, port: NeutronPort) -> bool:
    """Let neutron wire the port here too. Return False if it will not."""
    port = unshare(neutron, port)
    if not port.device_owner.startswith(_COMPUTE):
        # The OVS agent wires such a port on any host.
        return any(each.type == _OVS_AGENT for each in neutron.agents())
    try:
        # Each binding has a profile of its own.
        neutron.add_binding(port.id, neutron.host, port.profile)
    except ForbiddenError:
        return False
    profile = {**port.profile, _MIGRATING_TO: neutron.host}
    neutron.change(port.id, {"binding:profile": profile})
    return True


def unshare(
    neutron: Neutron, port: NeutronPort, host: str | None = None
) -> NeutronPort:
    """Undo `share` for one host, or for all. The active binding stays."""
    moving = _OLD_SHARED_OWNER.fullmatch(port.device_owner)
    if moving and host in (None, moving[1]):
        port = neutron.change(port.id, {"device_owner": moving[2]})
    # This goes first. Neutron binds the port again, and meanwhile only the
    # inactive binding keeps the source's agent from cutting the guest off.
    if (target := port.profile.get(_MIGRATING_TO)) and host in (None, target):
        port = neutron.change(port.id, {"binding:profile": _at_rest(port)})
    spare = [h for h in _inactive_hosts(neutron, port) if host in (None, h)]
    return _without_bindings(neutron, port, spare)


def destination(port: NeutronPort) -> str:
    """Return the host that the port is shared with, or ""."""
    moving = _OLD_SHARED_OWNER.fullmatch(port.device_owner)
    return moving[1] if moving else str(port.profile.get(_MIGRATING_TO, ""))


def is_ours(port: NeutronPort) -> bool:
    """Return True if we have chosen or changed its device owner."""
    owner = port.device_owner
    return owner == OWNER or bool(_OLD_SHARED_OWNER.fullmatch(owner))


def take(neutron: Neutron, port: NeutronPort, guest: str = "") -> NeutronPort:
    """Bind the port to this host alone.

    :param guest: the ``device_id`` for a free port that has none. A name is
        best, since xl may give a guest a new UUID at each start.
    """
    neutron.live_agents()
    if is_free := port.host in ("", neutron.host):
        changes = _binding(port, neutron.host, port.device_owner or OWNER)
        if guest and not port.device_id and port.device_owner in ("", OWNER):
            changes["device_id"] = guest
        if changes:
            # Another host may be binding it just now.
            return neutron.change(port.id, changes, port.revision)
    if neutron.host in _inactive_hosts(neutron, port):
        neutron.activate_binding(port.id, neutron.host)
        port = neutron.port(port.id) or port
    elif not is_free:
        moving = _OLD_SHARED_OWNER.fullmatch(port.device_owner)
        owner = moving[2] if moving else port.device_owner
        port = neutron.change(port.id, _binding(port, neutron.host, owner))
    elif port.status != "ACTIVE":
        # An earlier try may have ended just before this.
        port = _touch(neutron, port)
    return unshare(neutron, port)


def give_back(neutron: Neutron, before: NeutronPort) -> None:
    """Undo the `take` of a port that was free."""
    port = neutron.port(before.id)
    if port is None or port.host != neutron.host:
        return
    changes = _binding(port, before.host, before.device_owner)
    if port.device_id != before.device_id:
        changes["device_id"] = before.device_id
    if changes:
        neutron.change(port.id, changes, port.revision)


def _binding(port: NeutronPort, host: str, owner: str) -> dict[str, object]:
    """Return those of the two fields that differ."""
    changes: dict[str, object] = {}
    if host != port.host:
        changes["binding:host_id"] = host
    if owner != port.device_owner:
        changes["device_owner"] = owner
    return changes


def _at_rest(port: NeutronPort) -> dict[str, object]:
    return {k: v for k, v in port.profile.items() if k != _MIGRATING_TO}


def _inactive_hosts(neutron: Neutron, port: NeutronPort) -> list[str]:
    if not port.device_owner.startswith(_COMPUTE):
        return []
    found = neutron.bindings(port.id)
    return [host for host, is_active in found.items() if not is_active]


def _without_bindings(
    neutron: Neutron, port: NeutronPort, hosts: list[str]
) -> NeutronPort:
    for host in hosts:
        neutron.delete_binding(port.id, host)
        # That host may have activated it since we listed it. Neutron deletes
        # it all the same, and makes the next binding the active one.
        if not any(neutron.bindings(port.id).values()):
            neutron.add_binding(port.id, host, _at_rest(port))
    return _touch(neutron, port) if hosts else port


def _touch(neutron: Neutron, port: NeutronPort) -> NeutronPort:
    """Have the agents look at the port again.

    The OVS agent skips a port that has an inactive binding elsewhere, and is
    not told when that is deleted.
    """
    return neutron.change(port.id, {"device_owner": port.device_owner})

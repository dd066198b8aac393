# SPDX-License-Identifier: Apache-2.0
"""Find a running guest's ports, and release those of a guest that has left."""

from __future__ import annotations

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.reconcile import actions, notes
from os_vif_xenbridge.xen import guest_config, xenstore
from os_vif_xenbridge.xen.domains import Domain


def of_guest(
    snapshot: HostSnapshot, domain: Domain, deadline: Deadline
) -> list[Nic]:
    """Return the guest's NICs. Raise if one would have no network there."""
    for stray in snapshot.strays:
        if any(d.instance_id == domain.uuid for d in stray.guest_devices):
            raise exceptions.ConflictError(
                f"its NIC {stray} has no interim bridge: see 'xenbridge adopt'"
            )
    nics = [
        nic
        for nic in snapshot.nics.values()
        if any(d.instance_id == domain.uuid for d in nic.all_devices)
    ]
    for nic in nics:
        _require_lasting(nic, deadline)
    return nics


def _require_lasting(nic: Nic, deadline: Deadline) -> None:
    names = [device.name for device in nic.all_devices]
    for name, backend in xenstore.backends(names, deadline).items():
        if not guest_config.names_port(backend.bridge, nic.wiring.port_id):
            raise exceptions.ConflictError(
                f"it was started with {name} on {backend.bridge}, and would "
                "arrive so: make its adoption last, and reboot it"
            )


def unplug_idle(host: Host, port_id: str) -> None:
    if wiring := host.recorded(port_id, expects_ovs=False):
        actions.Unplug(wiring).run(host)


def release(host: Host, port_id: str) -> None:
    """Unplug a port, unless a guest runs on it or is on its way to it."""
    with host.locked(port_id):
        if not notes.of_port(port_id, host.settings.hypervisor_key).arrival:
            unplug_idle(host, port_id)

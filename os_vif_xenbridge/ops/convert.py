# SPDX-License-Identifier: Apache-2.0
"""Give a plugged port another kind of wiring, with its guest running."""

from __future__ import annotations

import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import Target
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import GuestDevice, Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring

LOG = logging.getLogger(__name__)


def convert(host: Host, old: Wiring, new: Wiring) -> None:
    """Replace the wiring. If the new one fails, restore the old one.

    The guest has no network until neutron's agent has wired the port.
    """
    with host.locked(old.port_id):
        nic = host.read_nic(Nic(old))
        require_convertible(nic, new)
        _replace(host, old, new, nic.all_devices)
    if old.kind is Kind.OVS:
        LOG.info(
            "%s is now a Linux bridge: if the guest's configuration names "
            "the script vif-openvswitch, change that to vif-bridge",
            new.interim_bridge,
        )


def _replace(
    host: Host, old: Wiring, new: Wiring, devices: list[GuestDevice]
) -> None:
    try:
        host.unplug(Target(old.port_id, old.kind, is_replaced=True))
        host.plug(new, is_repair=True, devices=devices)
    except BaseException:
        try:
            host.plug(old, is_repair=True, devices=devices)
        except exceptions.XenbridgeError as error:
            LOG.warning("port %s is not as it was: %s", old.port_id, error)
        raise


def require_convertible(nic: Nic, new: Wiring) -> None:
    if nic.is_under_nova:
        raise exceptions.ConflictError(
            f"port {new.port_id} should be plugged as {new.kind.value}, but "
            "nova has plugged it: detach it from its server and attach it "
            "again, so that neutron binds it again"
        )

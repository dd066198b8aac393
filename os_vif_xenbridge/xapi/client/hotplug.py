# SPDX-License-Identifier: Apache-2.0
"""Attach a VIF to a running guest, and detach it."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xapi.client import session
from os_vif_xenbridge.xapi.client.reader import Request
from os_vif_xenbridge.xapi.records import VM

LOG = logging.getLogger(__name__)

_GONE = ("DEVICE_ALREADY_DETACHED", "HANDLE_INVALID")
_REMEDIES = {
    "VM_MISSING_PV_DRIVERS": (
        "wait until the guest has loaded its PV drivers, or stop the VM"
    ),
    "OPERATION_NOT_ALLOWED": "stop the VM, or let its present operation end",
    "BRIDGE_NOT_AVAILABLE": (
        "see that each of the VM's ports is plugged on this host, and that "
        "xenapi_host and ovsdb_connection name the same host"
    ),
}


def attach(call: Request, vm: VM, vif: str) -> None:
    with _advising(vm, "plug"), session.tolerating("DEVICE_ALREADY_ATTACHED"):
        call("VIF.plug", vif)


def detach(api: session.Client, vm: VM, vif: str, deadline: Deadline) -> None:
    """Ask the guest to let go, but leave it no veto."""
    patience = Deadline.after(deadline.remaining() / 2)
    with _advising(vm, "unplug"):
        try:
            # Whether the VM stopped or paused, destroying the VIF will tell.
            with session.tolerating(*_GONE, "VM_BAD_POWER_STATE"):
                api.call(patience, "VIF.unplug", vif)
            return
        except session.RefusedError as error:
            if error.code != "INTERNAL_ERROR":
                raise
        except exceptions.TimedOutError:
            pass
        LOG.warning("%s did not release its NIC, so XAPI will take it", vm)
        with session.tolerating(*_GONE):
            api.call(deadline, "VIF.unplug_force", vif)


def pull_out(call: Request, vif: str) -> None:
    """Detach a VIF that a failed plug may have attached."""
    if call("VIF.get_currently_attached", vif):
        with session.tolerating(*_GONE):
            call("VIF.unplug_force", vif)


@contextlib.contextmanager
def _advising(vm: VM, verb: str) -> Iterator[None]:
    try:
        yield
    except session.RefusedError as error:
        if error.code not in _REMEDIES:
            raise
        raise exceptions.ConflictError(
            f"{vm} cannot hot-{verb} a NIC ({error}); "
            f"{_REMEDIES[error.code]}, and {verb} again"
        ) from None

# SPDX-License-Identifier: Apache-2.0
"""Attach a VIF to a running guest, and detach it."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import functools

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xapi.client import session
from os_vif_xenbridge.xapi.client.reader import XapiCall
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


def attach(call: XapiCall, vm: VM, vif: str) -> None:
    with _advising(vm, "plug"), session.ignoring("DEVICE_ALREADY_ATTACHED"):
        call("VIF.plug", vif)


def detach(api: session.Client, vm: VM, vif: str, deadline: Deadline) -> None:
    """Ask the guest to release a NIC, and force it if it does not."""
    call = functools.partial(api.call, deadline)
    patience = Deadline.after(deadline.remaining() / 2)
    # Whether the VM stopped or paused, destroying the VIF will tell.
    with (
        _advising(vm, "unplug"),
        session.ignoring(*_GONE, "VM_BAD_POWER_STATE"),
    ):
        if not _try_clean_unplug(call, vif, patience):
            LOG.warning("%s did not release its NIC, so XAPI will take it", vm)
            _cancel_unplugs(call, vm, vif, deadline)
            call("VIF.unplug_force", vif)


def _try_clean_unplug(call: XapiCall, vif: str, patience: Deadline) -> bool:
    task = call("Async.VIF.unplug", vif)
    status, error = "pending", []
    # A restart of XAPI loses the task.
    with session.ignoring("HANDLE_INVALID"):
        for _ in patience.polling():
            record = call("task.get_record", task)
            status, error = record["status"], record["error_info"]
            if status != "pending":
                break
        # XAPI puts this off for a task that has not ended.
        call("task.destroy", task)
    if status == "failure" and error[0] != "INTERNAL_ERROR":
        raise session.RefusedError("VIF.unplug", *error)
    return status == "success"


def _cancel_unplugs(
    call: XapiCall, vm: VM, vif: str, deadline: Deadline
) -> None:
    """Cancel every clean unplug of the VIF, also an earlier caller's.

    A forced unplug would wait behind it, and run long after our deadline.
    """
    for _ in deadline.polling():
        operations = call("VIF.get_current_operations", vif)
        tasks = [task for task, verb in operations.items() if verb == "unplug"]
        if not tasks:
            return
        for task in tasks:
            # It may have ended, or be ending.
            with session.ignoring("HANDLE_INVALID", "OPERATION_NOT_ALLOWED"):
                call("task.cancel", task)
    raise exceptions.TimedOutError(
        f"{vm} keeps its NIC, and XAPI did not cancel the request in time"
    )


def force_detach(call: XapiCall, vif: str) -> None:
    """Detach a VIF that a failed plug may have attached."""
    if call("VIF.get_currently_attached", vif):
        with session.ignoring(*_GONE):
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

# SPDX-License-Identifier: Apache-2.0
"""Attach a VIF to a running guest, and detach it."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import functools
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xapi.client import session
from os_vif_xenbridge.xapi.client.reader import XapiCall
from os_vif_xenbridge.xapi.records import VM

LOG = logging.getLogger(__name__)

_GONE = ("DEVICE_ALREADY_DETACHED", "HANDLE_INVALID")
_ENDED = ("success", "failure", "cancelled")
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
    work = deadline.leaving_time_to_undo()
    call = functools.partial(api.call, work)
    patience = Deadline.after(deadline.remaining() / 2)
    # Whether the VM stopped or paused, destroying the VIF will tell.
    with (
        _advising(vm, "unplug"),
        session.ignoring(*_GONE, "VM_BAD_POWER_STATE"),
        _destroying(functools.partial(api.call, deadline)) as tasks,
    ):
        if not _try_clean_unplug(call, vif, patience, tasks):
            _cancel_unplugs(call, vm, vif, work, tasks)
            call("VIF.unplug_force", vif)
            LOG.warning("%s did not release its NIC, so XAPI took it", vm)


@contextlib.contextmanager
def _destroying(call: XapiCall) -> Iterator[list[str]]:
    """Yield a list of tasks, which are destroyed even after an error."""
    tasks: list[str] = []
    try:
        yield tasks
    finally:
        for task in tasks:
            # XAPI forgets it within a day, and the first error matters more.
            with contextlib.suppress(exceptions.XenbridgeError):
                # In this order: a cancel would erase a destroy that XAPI has
                # put off until the task ends.
                if call("task.get_status", task) not in _ENDED:
                    call("task.cancel", task)
                call("task.destroy", task)


def _try_clean_unplug(
    call: XapiCall, vif: str, patience: Deadline, tasks: list[str]
) -> bool:
    # A second request would queue unseen behind the first, for up to 2 hours.
    for _ in patience.polling():
        if not call("VIF.get_current_operations", vif):
            break
    else:
        return False
    tasks.append(task := call("Async.VIF.unplug", vif))
    status, error = "pending", []
    # A restart of XAPI loses the task.
    with session.ignoring("HANDLE_INVALID"):
        for _ in patience.polling():
            record = call("task.get_record", task)
            status, error = record["status"], record["error_info"]
            if status in _ENDED:
                break
        else:
            # It may be queued, and then the VIF does not list it.
            call("task.cancel", task)
    if status == "failure" and error[0] != "INTERNAL_ERROR":
        raise session.RefusedError("VIF.unplug", *error)
    return status == "success"


def _cancel_unplugs(
    call: XapiCall, vm: VM, vif: str, deadline: Deadline, tasks: list[str]
) -> None:
    """Cancel every clean unplug of the VIF, also an earlier caller's.

    A forced unplug would wait behind it, and run long after our deadline.
    """
    for _ in deadline.polling():
        if not (operations := call("VIF.get_current_operations", vif)):
            return
        for task, verb in operations.items():
            if verb == "unplug" and task not in tasks:
                _cancel(call, vm, task)
                tasks.append(task)
    raise exceptions.TimedOutError(
        f"{vm} keeps its NIC, and XAPI did not cancel the request in time"
    )


def _cancel(call: XapiCall, vm: VM, task: str) -> None:
    with session.ignoring("HANDLE_INVALID"):
        with session.ignoring("RBAC_PERMISSION_DENIED"):
            call("task.cancel", task)
            return
        uuid = call("task.get_uuid", task)
        raise exceptions.ConflictError(
            f"{vm} keeps its NIC, and another login's task is waiting for "
            "it. Only a pool operator may cancel that task: run 'xe "
            f"task-cancel uuid={uuid}' in dom0, and unplug again"
        )


def take_from_copy(call: XapiCall, vm: VM, vif: str) -> None:
    """Detach the VIF of a VM that has no right to the port."""
    # A forced unplug would queue behind another operation.
    if not call("VIF.get_current_operations", vif):
        with session.ignoring(*_REMEDIES, "VM_BAD_POWER_STATE"):
            with session.ignoring(*_GONE):
                call("VIF.unplug_force", vif)
            return
    raise exceptions.ConflictError(
        f"{vm} runs with a copy of another VM's VIF, and cannot hot-unplug "
        f"it now; run 'xe vif-param-set uuid={call('VIF.get_uuid', vif)} "
        "locking-mode=disabled' in dom0"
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

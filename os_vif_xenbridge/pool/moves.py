# SPDX-License-Identifier: Apache-2.0
"""Answer the hook that holds a VM until its target filters its NICs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import OPEN
from os_vif_xenbridge.pool import records
from os_vif_xenbridge.pool.controller import Controller
from os_vif_xenbridge.pool.records import NicKey
from os_vif_xenbridge.pool.session import Session

_MAX_SECONDS = 120


def answer(pool: Controller, words: Sequence[str]) -> str:
    """Return when the VM may go, or raise."""
    match words:
        case ["move", uuid] if naming.UUID.fullmatch(uuid):
            pass
        case _:
            raise exceptions.UsageError("the request is not 'move UUID'")
    for _ in Deadline.after(_MAX_SECONDS).polling(0.1):
        try:
            if not (obstacle := next(_obstacles(pool, uuid), "")):
                return ""
        except (
            exceptions.UnavailableError,
            exceptions.TimedOutError,
        ) as error:
            obstacle = str(error)
    raise exceptions.TimedOutError(
        f"VM {uuid} stays, since after {_MAX_SECONDS} s {obstacle}"
    )


def _obstacles(pool: Controller, uuid: str) -> Iterator[str]:
    xapi = pool.xapi()
    vm = xapi.records.vm(uuid)
    if not (vm and vm.target):
        # Its event may be on its way. A move to another pool has no target.
        ref = xapi.call("VM.get_by_uuid", uuid)
        if (
            xapi.call("VM.get_scheduled_to_be_resident_on", ref)
            != records.NULL
        ):
            yield "XAPI has sent no event for the move"
        return
    if (target := pool.sessions.get(vm.target)) is None:
        raise exceptions.ConflictError(
            f"{vm} stays, since its target is not set up: run 'xenbridge pool "
            "setup' again"
        )
    for vif in xapi.records.vifs_of(uuid):
        if records.is_waiting(vif.key):
            yield from _obstacles_of_nic(pool, uuid, vif.key, target)


def _obstacles_of_nic(
    pool: Controller, uuid: str, key: NicKey, target: Session
) -> Iterator[str]:
    verdict, port = pool.placements.verdict(key), pool.nics.ports.get(key)
    wiring, name = verdict and verdict.wiring, target.member.host
    if verdict and not (wiring and wiring.instance_id == uuid):
        return  # It is closed here too.
    if (reconciler := target.reconciler) is None:
        yield f"the control machine has no link to {name}"
    elif key in pool.nics.unshared or (port and not port.is_enabled):
        return  # Neutron will not wire it before the move.
    elif not (verdict and wiring and target.member.uuid in verdict.members):
        cause = pool.nics.obstacles.get(key, "neutron has not answered")
        yield f"NIC {key.mac} has no port on {name}: {cause}"
    elif lack := reconciler.host.proof(wiring).lack:
        yield f"on {name}, {lack}"
    elif reconciler.host.read_nic(wiring).link.gate != OPEN:
        yield f"on {name}, the gate of port {wiring.port_id} is shut"

# SPDX-License-Identifier: Apache-2.0
"""Give the ports of a guest that does not run to the host that will start it.

The old host first notes that it must not start the guest. So at any time, at
most one of the two may.
"""

from __future__ import annotations

from collections.abc import Sequence
import contextlib

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.migration import link
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.start import Holder
from os_vif_xenbridge.reconcile.wanted import PlugRequest
from os_vif_xenbridge.xen import autostart, domains, moved
from os_vif_xenbridge.xen.xenstore import Guest


def ask(
    holder: str,
    guest: Guest,
    port_ids: Sequence[str],
    seconds: float,
    insists: bool = False,
) -> tuple[Holder, str]:
    """Ask a host to release a guest. Return its answer, and any cause."""
    nics = [PlugRequest(port_id=each, mac="") for each in port_ids]
    request = link.Request(
        "give-up" if insists else "release", guest.uuid, guest.name, nics=nics
    )
    try:
        reply = link.ask(holder, request, seconds)
        return Holder[reply["holder"]], reply["detail"]
    except link.UnreachableError as error:
        return Holder.UNREACHABLE, str(error)
    except (exceptions.XenbridgeError, KeyError) as error:
        return Holder.UNKNOWN, str(error)


def release(host: Host, request: link.Request) -> tuple[Holder, str]:
    """Answer `ask`. A start here needs the same locks, and sees the note."""
    port_ids = sorted(nic.port_id for nic in request.nics)
    with contextlib.ExitStack() as locks:
        for port_id in port_ids:
            locks.enter_context(host.locked(port_id))
        for domain in domains.guests():
            if domain.guest == request.name or domain.uuid == request.uuid:
                is_sending = domain.is_suspended and domain.is_libvirts
                return Holder.SENDS_IT if is_sending else Holder.RUNS_IT, ""
        for port_id in port_ids:
            if cause := _obstacle(host, request, port_id):
                return Holder.REFUSES, cause
        moved.note(request.name, port_ids)
    return Holder.RELEASED_IT, ""


def _obstacle(host: Host, request: link.Request, port_id: str) -> str:
    wiring = host.recorded(port_id, expects_ovs=False)
    if wiring and (nic := host.read_nic(wiring)).is_in_use:
        return f"the port is in use by {nic.user}"
    if request.verb == "give-up":
        return ""
    if wiring and wiring.instance_name not in ("", request.name):
        return f"the port is guest {wiring.instance_name}'s"
    noted = notes.of_port(port_id, host.settings.hypervisor_key)
    # After a power cut, both hosts try to start a guest that was drained.
    if autostart.is_set(request.name) and not (
        noted.used or noted.has_moved_away
    ):
        return "it starts the guest at its own boot"
    return ""

# SPDX-License-Identifier: Apache-2.0
"""All that the privsep helper can be asked to do.

It is told a port, never a change. It reads the devices for itself, and so
touches none but that port's own, whatever the caller believes. Each request
may be repeated, and its last argument is the moment to give up.
"""

from __future__ import annotations

from collections.abc import Sequence
import os
import sys

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context

from os_vif_xenbridge import backend, config, exceptions, marks, wiring
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import census, links, plan, sysfs

# A deletion mostly sleeps, so more threads than cores are of use.
_THREADS = 16


class _Context(priv_context.PrivContext):
    def helper_command(self, sockpath: str) -> list[str]:
        """Spare root the need for sudo, and for a helper on sudo's path."""
        command = super().helper_command(sockpath)
        if os.geteuid() != 0 or self.conf.helper_command:
            return command
        program = (
            f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; "
            "from oslo_privsep import daemon; daemon.helper_main()"
        )
        arguments = command[command.index("privsep-helper") + 1 :]
        # Whatever its libraries print would be logged as a warning.
        return [sys.executable, "-Wignore", "-c", program, *arguments]


CONTEXT = _Context(
    __name__,
    cfg_section=config.PRIVSEP_GROUP,
    pypath=f"{__name__}.CONTEXT",
    capabilities=[capabilities.CAP_NET_ADMIN],
)
cfg.CONF.set_default("thread_pool_size", _THREADS, config.PRIVSEP_GROUP)


@CONTEXT.entrypoint
def probe(give_up_at: float) -> None:
    effective, _, _ = capabilities.get_caps()
    if capabilities.CAP_NET_ADMIN not in effective:
        raise exceptions.UnavailableError(
            "the privsep helper lacks CAP_NET_ADMIN: see capabilities in "
            f"[{config.PRIVSEP_GROUP}]"
        )


@CONTEXT.entrypoint
def mend(mark: str, give_up_at: float) -> None:
    """Make one pass at creating and setting up what a wiring lacks."""
    nic = marks.decode(mark)
    with links.changing(Deadline(give_up_at)) as change:
        _create_missing(nic, change)
        _configure(nic, change)


@CONTEXT.entrypoint
def remove(port_id: str, ifindexes: Sequence[int], give_up_at: float) -> None:
    owned = census.Census.take().owned(port_id).values()
    if doomed := [link for link in owned if link.ifindex in ifindexes]:
        with links.changing(Deadline(give_up_at)) as change:
            change.remove(doomed)


@CONTEXT.entrypoint
def lower_local_port(port_id: str, give_up_at: float) -> None:
    link = sysfs.link(wiring.interim_bridge_name(port_id))
    if link is None:
        return
    if link.address != wiring.local_port_mac(port_id):
        raise exceptions.ConflictError(
            f"device {link.name} is not that of port {port_id}'s OVS interim "
            f"bridge: its MAC address is {link.address}"
        )
    with links.changing(Deadline(give_up_at)) as change:
        change.lower(link)


@CONTEXT.entrypoint
def remove_local_port(port_id: str, give_up_at: float) -> None:
    link = sysfs.link(wiring.interim_bridge_name(port_id))
    if link and plan.is_local_tap(port_id, link):
        with links.changing(Deadline(give_up_at)) as change:
            change.remove([link])


def _create_missing(nic: wiring.Wiring, change: links.Links) -> None:
    _, faults = _look(nic)
    missing = {f.device for f in faults if f.fix is plan.Fix.CREATE}
    if (shared := plan.shared_bridge(nic)) in missing:
        change.create_shared_bridge(shared)
    for device in plan.devices(nic):
        if device.name in missing:
            change.create(nic, device)
            missing.discard(device.peer)


def _configure(nic: wiring.Wiring, change: links.Links) -> None:
    found, faults = _look(nic)
    settings: dict[str, dict[str, object]] = {}
    for fault in faults:
        if fault.fix is not plan.Fix.SET:
            raise links.OvertakenError(fault.device)
        settings.setdefault(fault.device, {}).update(fault.setting)
    if settings.pop(plan.shared_bridge(nic), None) is not None:
        change.finish_shared_bridge(found[nic.linux_bridge])
    for name, wanted in settings.items():
        change.configure(found[name], wanted)


def _look(nic: wiring.Wiring) -> tuple[census.Found, list[plan.Fault]]:
    found, faults = census.examine(nic)
    backend.require_mendable(fault.difference for fault in faults)
    return found, faults

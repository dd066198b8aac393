# SPDX-License-Identifier: Apache-2.0
"""All that the privsep helper can be asked to do.

It is told a port, never a change. It reads the devices for itself, and so
touches none but that port's own, whatever the caller believes. Each request
may be repeated, and its last argument is the moment to give up.
"""

from __future__ import annotations

from collections.abc import Sequence
import functools
import os
import sys

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context

from os_vif_xenbridge import config, differences, exceptions, marks, naming
from os_vif_xenbridge.backend import StaleSnapshotError
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import plan, snapshot
from os_vif_xenbridge.linux.privsep import links, sysfs, worker
from os_vif_xenbridge.linux.snapshot import Links, Snapshot
from os_vif_xenbridge.wiring import Wiring

# These only wait for the worker, and so many removals can share a deletion.
_THREADS = 32


class _Context(priv_context.PrivContext):
    def helper_command(self, sockpath: str) -> list[str]:
        """Spare root the need for sudo, and for a helper on sudo's path."""
        command = super().helper_command(sockpath)
        if "log_dir" not in cfg.CONF:
            # The helper reads our configuration files. If we do not log
            # where they say, they are nova's, and root must leave no log.
            # With no file at all it would write into our standard output.
            command += [
                "--log-dir=",
                "--log-file=/dev/stderr",
                "--log-config-append=",
            ]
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
    wiring = marks.decode(mark)
    worker.change(Deadline(give_up_at), functools.partial(_mend, wiring))


@CONTEXT.entrypoint
def remove(port_id: str, ifindexes: Sequence[int], give_up_at: float) -> None:
    owned = Snapshot.take().owned(port_id).values()
    if unwanted := [link for link in owned if link.ifindex in ifindexes]:
        worker.remove(Deadline(give_up_at), unwanted)


@CONTEXT.entrypoint
def lower_local_port(port_id: str, give_up_at: float) -> None:
    link = sysfs.link(naming.interim_bridge_name(port_id))
    if link is None:
        return
    if link.address != naming.local_port_mac(port_id):
        raise exceptions.ConflictError(
            f"device {link.name} is not that of port {port_id}'s OVS interim "
            f"bridge: its MAC address is {link.address}"
        )
    worker.change(Deadline(give_up_at), lambda writer: writer.lower(link))


@CONTEXT.entrypoint
def remove_local_port(port_id: str, give_up_at: float) -> None:
    link = sysfs.link(naming.interim_bridge_name(port_id))
    if link and plan.is_local_tap(port_id, link):
        worker.change(Deadline(give_up_at), lambda w: w.remove([link]))


def _mend(wiring: Wiring, writer: links.Writer) -> None:
    _create_missing(wiring, writer)
    _configure(wiring, writer)


def _create_missing(wiring: Wiring, writer: links.Writer) -> None:
    _, changes = _look(wiring)
    missing = {f.device for f in changes if f.action is plan.Action.CREATE}
    if (shared := plan.shared_bridge(wiring)) in missing:
        writer.create_shared_bridge(shared)
    for device in plan.devices(wiring):
        if device.name in missing:
            writer.create(wiring, device)
            missing.discard(device.peer)


def _configure(wiring: Wiring, writer: links.Writer) -> None:
    found, changes = _look(wiring)
    settings: dict[str, dict[str, object]] = {}
    for change in changes:
        if change.action is not plan.Action.SET:
            raise StaleSnapshotError(change.device)
        settings.setdefault(change.device, {}).update(change.setting)
    if settings.pop(plan.shared_bridge(wiring), None) is not None:
        writer.finish_shared_bridge(found[wiring.linux_bridge])
    for name, wanted in settings.items():
        writer.configure(found[name], wanted)


def _look(wiring: Wiring) -> tuple[Links, list[plan.Change]]:
    found, changes = snapshot.examine(wiring)
    differences.require_mendable(change.difference for change in changes)
    return found, changes

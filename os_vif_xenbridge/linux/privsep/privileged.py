# SPDX-License-Identifier: Apache-2.0
"""The requests that the privsep helper accepts.

A request names a port, never a change. The helper reads the devices itself,
and touches only that port's devices and guest devices that are on no bridge.
Each request is idempotent. Its last argument is the deadline.
"""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
import functools
import threading

from oslo_privsep import capabilities

from os_vif_xenbridge import appctl, exceptions, openflow
from os_vif_xenbridge.backend import InUseError, StaleSnapshotError
from os_vif_xenbridge.conf import opts, stock_ovs
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import agent, firewall, plan, snapshot, sysfs
from os_vif_xenbridge.linux.privsep import links, worker
from os_vif_xenbridge.linux.privsep.context import CONTEXT
from os_vif_xenbridge.linux.snapshot import KernelSnapshot, Links
from os_vif_xenbridge.model import differences, marks, naming, rarp
from os_vif_xenbridge.model.proof import KernelEvidence
from os_vif_xenbridge.model.wiring import OPEN, SHUT, Wiring

_RULES_LOCK = threading.Lock()
_TRACES = {"ofproto/trace": 2, "ofproto/trace-packet-out": 3}
"""The number of arguments of each."""


@CONTEXT.entrypoint
def probe(give_up_at: float) -> None:
    effective, _, _ = capabilities.get_caps()
    if capabilities.CAP_NET_ADMIN not in effective:
        raise exceptions.UnavailableError(
            "the privsep helper lacks CAP_NET_ADMIN: see capabilities in "
            f"[{opts.PRIVSEP_GROUP}]"
        )


@CONTEXT.entrypoint
def apply_wiring(mark: str, is_open: bool | None, give_up_at: float) -> None:
    """Create and configure the devices that a wiring lacks, once.

    :param is_open: its gate. None leaves that as it is.
    """
    gate = {True: OPEN, False: SHUT, None: None}[is_open]
    wiring = dataclasses.replace(marks.decode(mark), gate=gate)
    worker.change(
        Deadline(give_up_at), functools.partial(_apply_wiring, wiring)
    )


@CONTEXT.entrypoint
def remove(
    port_id: str,
    ifindexes: Sequence[int],
    allowed_members: Sequence[str] | None,
    give_up_at: float,
) -> None:
    """Delete those of the port's devices that have these ifindexes.

    :param allowed_members: refuse if the interim bridge has any other.
    """
    owned = KernelSnapshot().owned(port_id)
    if allowed_members is not None:
        members = sysfs.members(naming.interim_bridge_name(port_id))
        if guests := {*members} - {*owned, *allowed_members}:
            raise InUseError(f"in use by {', '.join(sorted(guests))}")
    if unwanted := [d for d in owned.values() if d.ifindex in ifindexes]:
        worker.remove(Deadline(give_up_at), unwanted)


@CONTEXT.entrypoint
def put_back(port_id: str, devices: Sequence[str], give_up_at: float) -> None:
    """Put guests' devices that are on no bridge on the interim bridge."""
    bridge = sysfs.link(naming.interim_bridge_name(port_id))
    if bridge is None or not plan.owns(port_id, bridge):
        return

    def enslave(writer: links.Writer) -> None:
        for link in filter(None, map(sysfs.link, devices)):
            # Xen and libvirt give a guest's device such an address.
            is_guests = link.address.startswith("fe:") and not link.alias
            if is_guests and not sysfs.has_master(link.name):
                writer.enslave(link, bridge)

    worker.change(Deadline(give_up_at), enslave)


@CONTEXT.entrypoint
def set_guest_mtu(port_id: str, give_up_at: float) -> None:
    """Give the devices on the interim bridge that bridge's MTU."""
    bridge = sysfs.link(naming.interim_bridge_name(port_id))
    if bridge is None or not plan.owns(port_id, bridge):
        return

    def set_mtu(writer: links.Writer) -> None:
        for link in filter(None, map(sysfs.link, bridge.members)):
            if link.mtu != bridge.mtu:
                writer.set_mtu(link, bridge.mtu)

    worker.change(Deadline(give_up_at), set_mtu)


@CONTEXT.entrypoint
def add_rules(give_up_at: float) -> None:
    with _RULES_LOCK:
        firewall.install(Deadline(give_up_at))


@CONTEXT.entrypoint
def remove_unneeded_rules(give_up_at: float) -> None:
    with _RULES_LOCK:
        firewall.remove_unless_needed(Deadline(give_up_at))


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
    worker.change(Deadline(give_up_at), lambda w: w.set_state(link, False))


@CONTEXT.entrypoint
def set_gate(port_id: str, is_open: bool, give_up_at: float) -> None:
    link = sysfs.link(naming.device_name("xbi", port_id))
    if link and plan.owns(port_id, link):
        worker.change(
            Deadline(give_up_at), lambda w: w.set_state(link, is_open)
        )


@CONTEXT.entrypoint
def agent_evidence(name: str, give_up_at: float) -> KernelEvidence:
    return agent.evidence(agent.Agent(name), Deadline(give_up_at))


@CONTEXT.entrypoint
def trace(
    requests: Sequence[appctl.AppctlCommand], give_up_at: float
) -> list[str | None]:
    """Ask ovs-vswitchd what it would do with frames. None is sent."""
    for command, *arguments in requests:
        # A further argument could be a packet, which has side effects.
        if _TRACES.get(command) != len(arguments):
            raise exceptions.UsageError(f"{command!r} is not a trace")
    directory = stock_ovs.socket().parent
    return appctl.ask(directory, requests, Deadline(give_up_at))


@CONTEXT.entrypoint
def remove_local_port(port_id: str, give_up_at: float) -> None:
    link = sysfs.link(naming.interim_bridge_name(port_id))
    if link and plan.is_local_tap(port_id, link):
        worker.change(Deadline(give_up_at), lambda w: w.remove([link]))


@CONTEXT.entrypoint
def announce(port_id: str, give_up_at: float) -> None:
    """Send a RARP into a Linux interim bridge, from its marked address."""
    wiring = snapshot.recorded(port_id)
    bridge = sysfs.link(naming.interim_bridge_name(port_id))
    if not (wiring and bridge and plan.owns(port_id, bridge)):
        raise exceptions.ConflictError("its interim bridge is gone")
    tap, frame = naming.announcing_tap_name(port_id), rarp.frame(wiring.mac)
    worker.change(Deadline(give_up_at), lambda w: w.inject(tap, bridge, frame))


@CONTEXT.entrypoint
def announce_on_ovs(
    port_id: str, mac: str, vlan: int, ofport: int, give_up_at: float
) -> None:
    """Have an OVS interim bridge send a RARP. Only root has its socket."""
    bridge = naming.interim_bridge_name(port_id)
    # The caller does not choose the directory: this process is root.
    directory = stock_ovs.socket().parent
    seconds = Deadline(give_up_at).remaining()
    try:
        openflow.send(
            directory, bridge, ofport, rarp.frame(mac, vlan), seconds
        )
    except OSError as error:
        raise exceptions.UnavailableError(
            f"bridge {bridge} did not send a RARP: {error}"
        ) from None


def _apply_wiring(wiring: Wiring, writer: links.Writer) -> None:
    _create_missing(wiring, writer)
    _configure(wiring, writer)


def _create_missing(wiring: Wiring, writer: links.Writer) -> None:
    _, changes = _checked_plan(wiring)
    missing = {f.device for f in changes if f.action is plan.Action.CREATE}
    if (shared := plan.shared_bridge(wiring)) in missing:
        writer.create_shared_bridge(shared)
    for device in plan.devices(wiring):
        if device.name in missing:
            writer.create(wiring, device)
            missing.discard(device.peer)


def _configure(wiring: Wiring, writer: links.Writer) -> None:
    found, changes = _checked_plan(wiring)
    settings: dict[str, dict[str, object]] = {}
    for change in changes:
        if change.action is not plan.Action.SET:
            raise StaleSnapshotError(change.device)
        settings.setdefault(change.device, {}).update(change.setting)
    if settings.pop(plan.shared_bridge(wiring), None) is not None:
        writer.finish_shared_bridge(found[wiring.linux_bridge])
    for name, wanted in settings.items():
        is_up = plan.should_be_up(wiring, found[name])
        writer.configure(found[name], wanted | {"up": is_up})


def _checked_plan(wiring: Wiring) -> tuple[Links, list[plan.DeviceChange]]:
    found, changes = snapshot.examine(wiring)
    differences.require_repairable(change.difference for change in changes)
    return found, changes

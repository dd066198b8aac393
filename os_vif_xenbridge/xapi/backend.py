# SPDX-License-Identifier: Apache-2.0
"""The XAPI back end: a network for each port, and the VM's VIF on it."""

from __future__ import annotations

import contextlib
import functools

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.backend import (
    Call,
    Part,
    Reason,
    StaleSnapshotError,
    Target,
)
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import differences
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Layout,
    Nic,
    Stray,
    XapiState,
)
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi.client import hotplug, session, transport, writer
from os_vif_xenbridge.xapi.client.events import Events
from os_vif_xenbridge.xapi.client.reader import Reader, XapiCall
from os_vif_xenbridge.xapi.client.writer import Writer
from os_vif_xenbridge.xapi.directory import Directory
from os_vif_xenbridge.xapi.plan import copies, instances, plug, unplug
from os_vif_xenbridge.xapi.records import VIF, VM, Network
from os_vif_xenbridge.xapi.snapshot import PoolSnapshot
from os_vif_xenbridge.xen import names as xen_names

# Each of a VM's other 15 NICs may take the device number that a plug chose.
_MAX_SNAPSHOTS = 20


class _BusyError(Exception):
    """The unplug must wait, and take a new snapshot."""


class XapiBackend:
    """A pool of XenServer or XCP-ng hosts, as seen from one of them.

    :param dial: makes the transport to an address. Tests replace it.
    """

    def __init__(
        self,
        settings: Settings,
        dial: session.TransportFactory = transport.Transport,
    ) -> None:
        self._api = session.Client(settings, dial)
        self._settings = settings

    def holds(self, wiring: Wiring) -> bool:
        return True

    def snapshot(
        self, deadline: Deadline, only: Wiring | None
    ) -> PoolSnapshot:
        # Only `describe` is told which ports this host has, so it reads them.
        return PoolSnapshot(self._reader(deadline).host)

    def marks(self, snapshot: PoolSnapshot) -> dict[str, str]:
        # XAPI's marks hold only the owner, not the wiring.
        return {}

    def compare(self, snapshot: PoolSnapshot, nic: Nic) -> list[Difference]:
        return [each.difference for each in plug.plan(snapshot, nic.wiring)]

    def describe(
        self, snapshot: PoolSnapshot, host: HostSnapshot, deadline: Deadline
    ) -> None:
        call = functools.partial(self._api.call, deadline)
        reader = Reader(call, snapshot.host)
        reader.add_instances(
            snapshot, [nic.wiring for nic in host.nics.values()]
        )
        for nic in host.nics.values():
            _describe(nic, snapshot, host)
        _identify(host.strays, snapshot, reader)

    def directory(self, deadline: Deadline) -> Directory:
        return Directory(self._reader(deadline))

    def events(self) -> Events:
        return Events(self._api)

    def inspect(self, host: HostSnapshot, deadline: Deadline) -> None:
        """Find the VMs that a restore has put on another network."""
        host.unfiltered = [
            differences.unfiltered(vif.device, vm, bridge)
            for vm, vif, bridge in self._reader(deadline).marked_vifs_here()
            # A plugged port's own differences have its instance's VIF.
            if (nic := host.nics.get(vif.port_id or "")) is None
            or nic.wiring.instance_id not in (vm.uuid, vm.nova_uuid)
            if not bridge.startswith(("xbr", "xbn"))
        ]

    def recorded(self, port_id: str, deadline: Deadline) -> None:
        return None

    def plug(self, wiring: Wiring, call: Call) -> None:
        reader = self._reader(call.deadline)
        edit = Writer(self._api, reader.host, wiring, call)
        for _ in range(_MAX_SNAPSHOTS):
            with (
                contextlib.suppress(StaleSnapshotError),
                session.ignoring("HANDLE_INVALID"),
            ):
                snapshot = _once_settled(reader, wiring, call.deadline)
                _apply_plan(snapshot, wiring, edit, call)
                if call.is_repair:
                    call.devices += _devices(snapshot, wiring)
                return
        raise exceptions.ConflictError(
            f"something else keeps changing XAPI's records for port "
            f"{wiring.port_id}; plug again"
        )

    def unplug(self, target: Target, call: Call) -> None:
        """Remove the VIFs now, and the network once its bridge has gone."""
        # The network serves every member, and either kind of interim bridge.
        if target.reason in (Reason.REPLACED, Reason.MOVED):
            return
        reader, port_id = self._reader(call.deadline), target.port_id
        for _ in call.deadline.polling():
            try:
                network = self._remove_vifs(reader, target, call)
                break
            except _BusyError as error:
                obstacle = error
        else:
            raise exceptions.TimedOutError(
                f"port {port_id} timed out: {obstacle}"
            )

        def drop_network(deadline: Deadline) -> None:
            if network is None:
                return
            change = f"removed XAPI network {network.bridge}"
            call.announce(Part.XAPI, f"{change}, if it has no VIF")
            if writer.drop_network_if_empty(reader, port_id):
                call.changes.append(change)

        call.finish.append(drop_network)

    def _remove_vifs(
        self, reader: Reader, target: Target, call: Call
    ) -> Network | None:
        """Return the port's network. Raise if one of the VMs is busy."""
        port_id, snapshot = target.port_id, reader.port(target.port_id)
        network = snapshot.network_of(port_id)
        if target.reason is Reason.ORPHAN and snapshot.vifs_of(network):
            raise backend.InUseError(f"a VM has a VIF for port {port_id}")
        held = unplug.vifs_to_remove(snapshot, port_id, target.instance_id)
        for vm, vif in held:
            _require_settled(vm, vif)
            if target.reason.needs_idle_port and vif.is_attached and vm.host:
                raise backend.InUseError(f"in use by {vm}")
        for vm, vif in held:
            if vif.is_attached and vm.host:
                call.announce(Part.XAPI, f"unplugged VIF {vif.uuid}")
                hotplug.detach(self._api, vm, vif.ref, call.deadline)
            # The VM may have been destroyed meanwhile, and its VIFs with it.
            with session.ignoring("HANDLE_INVALID"):
                mark = vif.mark or (network.mark if network else "")
                writer.remember_device(reader.call, vm, vif, mark)
                with call.applying(Part.XAPI, f"removed VIF {vif.uuid}"):
                    _destroy(reader, vm, vif)
        return network

    def probe(self, deadline: Deadline) -> str:
        reader = self._reader(deadline)
        record = reader.call("host.get_record", reader.host)
        return (
            f"logged in; this host is {record['name_label']} "
            f"({record['uuid']})"
        )

    def close(self) -> None:
        """Log out."""
        self._api.close()

    def _reader(self, deadline: Deadline) -> Reader:
        call = functools.partial(self._api.call, deadline)
        return Reader(call, self._this_host(call, deadline))

    def _this_host(self, call: XapiCall, deadline: Deadline) -> str:
        if self._settings.xenapi_host:
            return _host_called(call, self._settings.xenapi_host)
        if not self._settings.is_remote:
            return self._host_of_socket(call, deadline)
        # Over TCP every login ends up with the coordinator.
        hosts = call("host.get_all")
        if len(hosts) != 1:
            raise exceptions.invalid_option(
                "xenapi_host",
                f"must be set, since the pool has {len(hosts)} members",
            )
        return str(hosts[0])

    def _host_of_socket(self, call: XapiCall, deadline: Deadline) -> str:
        # The session is an argument too, and the call may replace it.
        with session.ignoring("HANDLE_INVALID"):
            return str(
                call("session.get_this_host", self._api.handle(deadline))
            )
        return str(call("session.get_this_host", self._api.handle(deadline)))


def _require_settled(vm: VM, vif: VIF) -> None:
    """Raise if the VM is starting or stopping.

    In a start XAPI would destroy the VIF, and leave its NIC in the new domain.
    """
    if vm.is_starting or vif.is_attaching:
        raise _BusyError(f"{vm} is still starting")
    if vm.is_stopping:
        raise _BusyError(f"{vm} is still stopping")


def _destroy(reader: Reader, vm: VM, vif: VIF) -> None:
    """Destroy a VIF, unless its VM began to start after the snapshot."""
    if vm.host is None:
        now = VM.read(vm.ref, reader.call("VM.get_record", vm.ref))
        if now.is_starting or now.host:
            raise _BusyError(f"{vm} is still starting")
    reader.call("VIF.destroy", vif.ref)


def _host_called(call: XapiCall, name: str) -> str:
    hosts = call("host.get_by_name_label", name)
    if len(hosts) == 1:
        return str(hosts[0])
    with session.ignoring("UUID_INVALID"):
        return str(call("host.get_by_uuid", name.lower()))
    raise exceptions.invalid_option(
        "xenapi_host",
        f"{len(hosts)} members are called {name!r}: give a UUID"
        if hosts
        else f"no member of the pool has the UUID or name {name!r}",
    )


def _once_settled(
    reader: Reader, wiring: Wiring, deadline: Deadline
) -> PoolSnapshot:
    """Return a snapshot in which the instance's VMs can take a change.

    A start ignores a new VIF, and a shutdown does not let it attach.
    """
    for _ in deadline.polling():
        snapshot = reader.instance(wiring)
        own, rescue = instances.own_and_rescue(snapshot, wiring)
        busy = [
            f"{vm} is still {'starting' if vm.is_starting else 'stopping'}"
            for vm in own + rescue
            if vm.is_starting
            or (vm.is_stopping and plug.plan(snapshot, wiring))
        ]
        if not busy:
            return snapshot
    raise exceptions.TimedOutError(
        f"port {wiring.port_id} timed out: {busy[0]}"
    )


def _apply_plan(
    snapshot: PoolSnapshot, wiring: Wiring, edit: Writer, call: Call
) -> None:
    changes = plug.plan(snapshot, wiring)
    differences.require_repairable(change.difference for change in changes)
    if network := snapshot.networks.get(wiring.interim_bridge):
        edit.network = network.ref
    for change in changes:
        if change.apply:
            with call.applying(Part.XAPI, change.summary):
                change.apply(edit)


def _devices(snapshot: PoolSnapshot, wiring: Wiring) -> list[GuestDevice]:
    """Return the devices that the port's VIFs may have on this host."""
    own, rescue = instances.own_and_rescue(snapshot, wiring)
    evicted = [v for _, v in copies.intruders(snapshot, wiring, own + rescue)]
    return [
        GuestDevice(f"{prefix}{vm.domid}.{vif.device}", None, mac=vif.mac)
        for vif in snapshot.vifs_of(snapshot.network_of(wiring.port_id))
        if vif.is_attached and not (vif.is_copy or vif.is_disabled)
        if vif not in evicted
        if (vm := snapshot.vms.get(vif.vm)) and vm.host == snapshot.host
        for prefix in ("vif", "tap")
    ]


def _describe(nic: Nic, snapshot: PoolSnapshot, host: HostSnapshot) -> None:
    network = snapshot.networks.get(nic.wiring.interim_bridge)
    vifs = snapshot.vifs_of(network)
    vm = instances.present_vm(snapshot, nic.wiring)
    state = XapiState(
        has_vm=vm is not None,
        has_vif=bool(vifs),
        runs_here=vm is not None
        and vm.power_state == "Running"
        and not snapshot.is_elsewhere(vm)
        and any(vif.vm == vm.ref for vif in vifs),
    )
    made_by = network.made_by if network else 0
    host.update(nic, xapi=state, plugged_at=nic.plugged_at or made_by)


def _identify(
    strays: list[Stray], snapshot: PoolSnapshot, reader: Reader
) -> None:
    """Set the port and guest of each stray whose VIF names a port."""
    by_nic = {
        xen_names.nic_id(stray.devices[0]): stray
        for stray in strays
        if stray.devices and stray.layout is not Layout.LINUX_BRIDGE
    }
    reader.add_domains(snapshot, {n.partition(".")[0] for n in by_nic if n})
    for vif in snapshot.vifs.values():
        vm = snapshot.vms.get(vif.vm)
        if not (vm and vm.host == snapshot.host) or vif.is_copy:
            continue
        if vif.port_id and (stray := by_nic.get(f"{vm.domid}.{vif.device}")):
            stray.port_ids.add(vif.port_id)
            stray.instance_id, stray.instance_name = vm.instance_id, vm.name
            stray.mac = vif.mac

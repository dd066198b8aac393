# SPDX-License-Identifier: Apache-2.0
"""Plug a starting guest's port, and attach its device."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import stock_ovs
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug import answers, ask_neutron
from os_vif_xenbridge.hotplug.arrival import Arrival
from os_vif_xenbridge.hotplug.request import Request
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ops import plug, reconcile
from os_vif_xenbridge.ops.migrate import notes
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.xen.guest_config import BridgeKey

_MAX_PAUSE = 0.5
_MIN_SECONDS_FOR_A_TRY = 2


def local(settings: Settings) -> Settings:
    """Return settings for the switch from which the script detaches."""
    return dataclasses.replace(
        settings, ovsdb_connection=stock_ovs.connection(), xenapi_url=""
    )


def handle(
    request: Request,
    host: Host,
    neutron: SharedClient,
    on_attached: Callable[[Arrival, str], None] | None = None,
) -> str:
    """Return the answer. Wait for a host that is still booting.

    :param on_attached: is given the NIC and the name of its new device.
    """
    start = _Start(request, host.until(request.deadline), neutron)
    last_try = Deadline(request.deadline.at - _MIN_SECONDS_FOR_A_TRY)
    for _ in last_try.polling(_MAX_PAUSE):
        try:
            answer = start.run()
        except exceptions.XenbridgeError as error:
            if not _is_temporary(error):
                raise
            failure = error
        else:
            if on_attached:
                on_attached(start.arrival, request.device or "")
            return answer
    raise failure


class _Start:
    def __init__(
        self, request: Request, host: Host, neutron: SharedClient
    ) -> None:
        self._request = request
        self._host = host
        self._neutron = neutron
        self._answer: ask_neutron.Answer | None = None
        self.arrival = Arrival.read(request.backend, request.deadline)

    def run(self) -> str:
        host, arrival, request = self._host, self.arrival, self._request
        # A second guest must find this one's device on the bridge.
        with host.locked(arrival.key.port_id):
            decision = self._decide()
            nic = host.read_nic(Nic(decision.found or decision.wiring))
            arrival.require_free(nic, request.deadline)
            if arrival.is_incoming and self._neutron.has_credentials():
                self._expect(nic)
            wiring = arrival.as_owner(nic, decision.wiring)
            if decision.replaces or not request.device:
                dataclasses.replace(decision, wiring=wiring).apply(host)
            if not request.device:
                return answers.with_ids(wiring, arrival)
            device = arrival.device(request.device)
            has_no_stale_row = host.attach(wiring, device, request.first_name)
            return answers.attached(wiring, has_no_stale_row)

    def _expect(self, nic: Nic) -> None:
        """Have the daemon bind the port here once xl has committed."""
        port_id = nic.wiring.port_id
        is_wired = nic.uplink and nic.uplink.is_wired
        if not (is_wired or nic.all_devices) and self._ask().has_failed:
            # Xl then resumes the guest on the source.
            raise exceptions.UnavailableError(
                f"neutron does not answer, so port {port_id} cannot move "
                "here: the guest stays where it has a network"
            )
        notes.expect(self.arrival.guest.uuid, [port_id])

    def _decide(self) -> plug.Decision:
        key = self.arrival.key
        seen = self._host.recorded(key.port_id, Kind.LINUX_BRIDGE)
        answer = self._ask_unless_it_fits(seen)
        if answer.mac:
            self.arrival.require_mac(answer.mac, is_from_neutron=True)
        request = plug.PlugRequest(
            **dataclasses.asdict(_corrected(key, seen, answer)),
            mac=self.arrival.mac,
        )
        decision = plug.decide(self._host, request, answer.bound)
        if decision.found and not answer.mac:
            self.arrival.require_mac(decision.found.mac, is_from_neutron=False)
        found = None if decision.replaces else decision.found
        if found and found.kind is not decision.wiring.kind:
            raise exceptions.ConflictError(
                f"port {key.port_id} is plugged as {found.kind.value}, "
                f"which bridge {key} does not fit: give the guest "
                f"bridge={BridgeKey.from_wiring(found)}, or unplug the port"
            )
        return decision

    def _ask_unless_it_fits(self, seen: Wiring | None) -> ask_neutron.Answer:
        if seen and self.arrival.fits(seen):
            return ask_neutron.Answer()
        return self._ask()

    def _ask(self) -> ask_neutron.Answer:
        self._answer = self._answer or ask_neutron.about(
            self.arrival.key.port_id, self._neutron, self._request.deadline
        )
        return self._answer


def _corrected(
    key: BridgeKey, seen: Wiring | None, answer: ask_neutron.Answer
) -> BridgeKey:
    """Replace what may be out of date in the guest's file."""
    if answer.bound:
        mtu, bridge = answer.mtu, answer.bound.bridges[0]
    elif answer.has_failed and seen:
        # The mark follows neutron, so it is newer than the file.
        mtu, bridge = seen.mtu, seen.integration_bridge
    else:
        mtu, bridge = answer.mtu, None
    return dataclasses.replace(
        key,
        mtu=mtu or key.mtu,
        bridge=key.bridge and reconcile.bridge_for(key.bridge, bridge),
    )


def _is_temporary(error: exceptions.XenbridgeError) -> bool:
    if isinstance(error, exceptions.ConflictError) and error.difference:
        return error.difference.code is Code.NO_INTEGRATION_BRIDGE
    return isinstance(error, exceptions.TimedOutError)

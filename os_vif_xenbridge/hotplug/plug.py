# SPDX-License-Identifier: Apache-2.0
"""Plug a starting guest's port, waiting for a host that is still booting."""

from __future__ import annotations

from collections.abc import Callable
import contextlib
import dataclasses
import functools
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import files, stock_ovs
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug import ask_neutron
from os_vif_xenbridge.hotplug.arrival import Arrival
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ops import plug
from os_vif_xenbridge.xen.guest_config import BridgeKey

_MAX_PAUSE = 0.5
_MIN_SECONDS_FOR_A_TRY = 2

_Ask = Callable[[], ask_neutron.Answer]


def plug_with_retries(arrival: Arrival, deadline: Deadline) -> Wiring:
    # Xen's scripts send standard error to xen-hotplug.log.
    logging.basicConfig(format="%(asctime)s vif-xenbridge: %(message)s")
    logging.getLogger("os_vif_xenbridge").setLevel(logging.INFO)
    settings = files.load([])
    ask = functools.cache(
        lambda: ask_neutron.about(arrival.key.port_id, settings, deadline)
    )
    last_try = Deadline(deadline.at - _MIN_SECONDS_FOR_A_TRY)
    for _ in last_try.polling(_MAX_PAUSE):
        try:
            return _try(arrival, settings, ask, deadline)
        except exceptions.XenbridgeError as error:
            if not _is_temporary(error):
                raise
            failure = error
    raise failure


def _try(
    arrival: Arrival, settings: Settings, ask: _Ask, deadline: Deadline
) -> Wiring:
    request = plug.PlugRequest(
        **dataclasses.asdict(arrival.key), mac=arrival.mac
    )
    with contextlib.closing(Host(_local(settings), deadline)) as host:
        decision = _decide(host, arrival, request, ask)
        nic = host.read_nic(Nic(decision.found or decision.wiring))
        arrival.require_free(nic, deadline)
        wiring = arrival.as_owner(nic, decision.wiring)
        dataclasses.replace(decision, wiring=wiring).apply(host)
    return wiring


def _decide(
    host: Host, arrival: Arrival, request: plug.PlugRequest, ask: _Ask
) -> plug.Decision:
    """Ask neutron what the host has no record of, or a different one."""
    seen = host.recorded(request.port_id, Kind.LINUX_BRIDGE)
    is_known = seen is not None and seen.mac == arrival.mac
    answer = ask_neutron.Answer() if is_known else ask()
    if answer.mac:
        arrival.require_mac(answer.mac, is_from_neutron=True)
    decision = plug.decide(host, request, answer.bound)
    if decision.found and not answer.mac:
        arrival.require_mac(decision.found.mac, is_from_neutron=False)
    found = None if decision.replaces else decision.found
    if found and found.kind is not decision.wiring.kind:
        raise exceptions.ConflictError(
            f"port {request.port_id} is plugged as {found.kind.value}, "
            f"which bridge {arrival.key} does not fit: give the guest "
            f"bridge={BridgeKey.from_wiring(found)}, or unplug the port"
        )
    return decision


def _local(settings: Settings) -> Settings:
    """Use the switch that the script's ovs-vsctl adds the device to."""
    return dataclasses.replace(
        settings, ovsdb_connection=stock_ovs.connection(), xenapi_url=""
    )


def _is_temporary(error: exceptions.XenbridgeError) -> bool:
    if isinstance(error, exceptions.ConflictError) and error.difference:
        return error.difference.code is Code.NO_INTEGRATION_BRIDGE
    return isinstance(error, exceptions.TimedOutError)

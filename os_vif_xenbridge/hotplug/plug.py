# SPDX-License-Identifier: Apache-2.0
"""Plug a starting guest's port, waiting for a host that is still booting."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import time

from os_vif_xenbridge import config, configuration, exceptions, stock_ovs
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.differences import Code
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug.arrival import Arrival
from os_vif_xenbridge.ops import plug
from os_vif_xenbridge.snapshot import Nic
from os_vif_xenbridge.wiring import Wiring

_PAUSE_SECONDS = 0.5
_LEAST_SECONDS_FOR_A_TRY = 2


def plug_by(arrival: Arrival, deadline: Deadline) -> Wiring:
    # Xen's scripts send standard error to xen-hotplug.log.
    logging.basicConfig(format="%(asctime)s vif-xenbridge: %(message)s")
    logging.getLogger("os_vif_xenbridge").setLevel(logging.INFO)
    settings = configuration.load([])
    while True:
        try:
            return _try(arrival, settings, deadline)
        except exceptions.XenbridgeError as error:
            is_last = deadline.remaining() < _LEAST_SECONDS_FOR_A_TRY
            if is_last or not _may_pass(error):
                raise
        time.sleep(_PAUSE_SECONDS)


def _try(
    arrival: Arrival, settings: config.Settings, deadline: Deadline
) -> Wiring:
    request = plug.Request(
        **dataclasses.asdict(arrival.key),
        instance_id=arrival.guest.uuid,
        name=arrival.guest.name,
        mac=arrival.mac,
    )
    wiring = plug.from_scratch(request, settings)
    with contextlib.closing(Host(_local(settings), deadline)) as host:
        if recorded := plug.recorded(host, request):
            wiring = arrival.wiring_on(host.look_at(Nic(recorded)))
        host.plug(wiring)
    return wiring


def _local(settings: config.Settings) -> config.Settings:
    """Use the switch that the script's ovs-vsctl adds the device to."""
    return dataclasses.replace(
        settings, ovsdb_connection=stock_ovs.connection(), xenapi_url=""
    )


def _may_pass(error: exceptions.XenbridgeError) -> bool:
    if isinstance(error, exceptions.ConflictError) and error.difference:
        return error.difference.code is Code.NO_INTEGRATION_BRIDGE
    return isinstance(error, exceptions.TimedOutError)

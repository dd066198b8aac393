# SPDX-License-Identifier: Apache-2.0
"""Ask neutron about a starting guest's port, where there are credentials.

A guest must start while neutron is down, so every failure means "unknown".
"""

from __future__ import annotations

from concurrent import futures
import logging
import threading
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.ops.neutron.client import Neutron, NeutronPort
from os_vif_xenbridge.ops.neutron.unattended import SharedClient

LOG = logging.getLogger(__name__)

_MAX_SECONDS = 8


class Answer(NamedTuple):
    mac: str | None = None
    bound: NeutronPort | None = None
    """The port, if it is bound to this host."""
    mtu: int | None = None
    has_failed: bool = False
    """There are credentials, but neutron did not answer."""


def about(port_id: str, neutron: SharedClient, deadline: Deadline) -> Answer:
    if not neutron.has_credentials():
        return Answer()
    seconds = min(_MAX_SECONDS, deadline.remaining() / 2)
    answer: futures.Future[Answer] = futures.Future()

    def ask() -> None:
        try:
            answer.set_result(_ask(port_id, neutron.get()))
        except Exception as error:
            answer.set_exception(error)

    # The library limits each request, but not all of them together.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.result(seconds)
    except Exception as error:
        cause = str(error) or f"no answer in {seconds:.0f} s"
        LOG.warning("port %s was not checked with neutron: %s", port_id, cause)
        neutron.reset()
        return Answer(has_failed=not isinstance(error, exceptions.UsageError))


def _ask(port_id: str, neutron: Neutron) -> Answer:
    if (port := neutron.port(port_id)) is None:
        LOG.warning("neutron shows no port %s", port_id)
        return Answer()
    is_bound_here = (
        port.vif_type in ("ovs", "bridge") and port.host == neutron.host
    )
    return Answer(port.mac, port if is_bound_here else None, neutron.mtu(port))

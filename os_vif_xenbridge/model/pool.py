# SPDX-License-Identifier: Apache-2.0
"""What a member of a XAPI pool is told of the pool. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from os_vif_xenbridge.model.wiring import Wiring


class Placement(NamedTuple):
    """What a member should have of one port."""

    wiring: Wiring | None
    """None if the port does not belong on the member."""


class PhysicalLink(NamedTuple):
    """The way from neutron's agent to one physical network."""

    number: int
    physnet: str
    xapi_bridge: str
    """The bridge that has the member's NIC or bond."""

    vlans: tuple[int, ...]
    """Those of the offered networks, with 0 for a flat one."""

    @property
    def bridge(self) -> str:
        """The bridge that neutron's agent controls."""
        return f"br-xb{self.number}"


class MemberSwitch(NamedTuple):
    """The state of the bridges that all of a member's ports share."""

    datapath: str
    has_agent: bool
    """Br-int has a controller. A reset of Open vSwitch removes that."""

    is_open: bool
    """The physical links have their flows."""

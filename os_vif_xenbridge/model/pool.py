# SPDX-License-Identifier: Apache-2.0
"""What a XAPI pool knows of a guest, even when this host has no wiring."""

from __future__ import annotations

from typing import NamedTuple


class PoolGuest(NamedTuple):
    instance_id: str
    name: str
    is_here: bool
    """It is running or paused on this member."""
    is_elsewhere: bool

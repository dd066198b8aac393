# SPDX-License-Identifier: Apache-2.0
"""Where Open vSwitch's own packages and tools keep its socket and database."""

from __future__ import annotations

import contextlib
import os
import pathlib

from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE


def socket() -> pathlib.Path:
    directory = os.environ.get("OVS_RUNDIR") or "/var/run/openvswitch"
    return pathlib.Path(directory, "db.sock").absolute()


def connection() -> str:
    return f"unix:{socket()}"


def is_open_to_us() -> bool:
    return os.access(socket(), os.W_OK)


def is_stopped() -> bool:
    """Return True if Open vSwitch has a database here, but no socket."""
    try:
        socket().stat()
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError)
        return is_absent and os.path.exists(_database())
    return False


def has_had_br_int() -> bool:
    """Return True if the database file mentions br-int.

    A Linux bridge host may have a database that neutron never used.
    """
    with contextlib.suppress(OSError):
        return f'"{DEFAULT_BRIDGE}"'.encode() in _database().read_bytes()
    return False


def _database() -> pathlib.Path:
    directory = os.environ.get("OVS_DBDIR") or "/etc/openvswitch"
    return pathlib.Path(directory, "conf.db")

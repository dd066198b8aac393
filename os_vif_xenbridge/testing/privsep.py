# SPDX-License-Identifier: Apache-2.0
"""Find the real privsep helper, for a test to kill or freeze.

As root the plugin starts one by itself, so a rig needs nothing more.
"""

from __future__ import annotations

import contextlib
import os
import pathlib

from os_vif_xenbridge.testing import sandbox

_CONTEXT = b"os_vif_xenbridge.linux.privsep.privileged.CONTEXT"


def helpers() -> list[int]:
    """Return the plugin's helper processes in this network namespace."""
    sandbox.require_inside()
    here = os.readlink("/proc/thread-self/ns/net")
    found = []
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            arguments = (process / "cmdline").read_bytes().split(b"\0")
            if (
                _CONTEXT in arguments
                and os.readlink(process / "ns/net") == here
                and not _is_a_helpers_command(process)
            ):
                found.append(int(process.name))
    return sorted(found)


def _is_a_helpers_command(process: pathlib.Path) -> bool:
    """A command that a helper runs has its arguments until the exec.

    The processes that start a helper have them too, but only one thread.
    """
    fields = (process / "stat").read_text().rpartition(")")[2].split()
    parent = process.with_name(fields[1])
    arguments = (parent / "cmdline").read_bytes().split(b"\0")
    return _CONTEXT in arguments and len(os.listdir(parent / "task")) > 1

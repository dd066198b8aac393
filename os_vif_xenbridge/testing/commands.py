# SPDX-License-Identifier: Apache-2.0
"""Run the programs that a rig is made of."""

from __future__ import annotations

from collections.abc import Callable
import os
import shutil
import subprocess
from typing import TypeVar

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline

T = TypeVar("T")


class RigError(exceptions.XenbridgeError):
    """A rig could not be built, or did not reach the expected state."""


def locate(program: str) -> str:
    path = os.pathsep.join((*os.get_exec_path(), "/usr/sbin", "/sbin"))
    if found := shutil.which(program, path=path):
        return found
    raise RigError(
        f"{program} is not installed; a rig needs Debian's ethtool, "
        "iproute2, iputils-ping, openvswitch-switch and util-linux"
    )


def run(
    program: str, *arguments: object, check: bool = True, timeout: float = 60
) -> str:
    """Run a program without a shell, and return what it printed."""
    command = [locate(program), *map(str, arguments)]
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if check and done.returncode:
        raise RigError(f"{' '.join(command)}: {done.stderr.strip()}")
    return done.stdout.strip()


def wait_until(
    condition: Callable[[], T], what: str, timeout: float = 30
) -> T:
    """Return the first true result of `condition`."""
    for _ in Deadline.after(timeout).polling(max_pause=0.02):
        if result := condition():
            return result
    raise RigError(f"waited {timeout} s for {what}, which did not happen")

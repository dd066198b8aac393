# SPDX-License-Identifier: Apache-2.0
"""Network namespaces that play guests and further hosts."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import itertools
import os

from os_vif_xenbridge.testing import commands, sandbox

_numbers = itertools.count()


class Namespace:
    def __init__(self) -> None:
        sandbox.require_inside()
        self.name = f"rig{os.getpid()}-{next(_numbers)}"
        commands.run("ip", "netns", "add", self.name)
        self.run("ip", "link", "set", "lo", "up")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes made meanwhile belong to this namespace."""
        with (
            open("/proc/thread-self/ns/net") as home,
            open(f"/run/netns/{self.name}") as away,
        ):
            sandbox.libc_call("setns", away.fileno(), sandbox.CLONE_NEWNET)
            try:
                yield
            finally:
                sandbox.libc_call("setns", home.fileno(), sandbox.CLONE_NEWNET)

    def run(self, program: str, *arguments: object, check: bool = True) -> str:
        with self.entered():
            return commands.run(program, *arguments, check=check)


def entered(
    namespace: Namespace | None,
) -> contextlib.AbstractContextManager[None]:
    """Enter a namespace; None stands for the one that the rig runs in."""
    return namespace.entered() if namespace else contextlib.nullcontext()


def set_sysctl(path: str, value: int) -> None:
    """Set a value below /proc/sys/net, unless the kernel lacks it."""
    with (
        contextlib.suppress(FileNotFoundError),
        open(f"/proc/sys/net/{path}", "w") as setting,
    ):
        setting.write(str(value))

# SPDX-License-Identifier: Apache-2.0
"""Keep a rig away from the host's network, and let nothing outlive it.

``python -m os_vif_xenbridge.testing.sandbox COMMAND…`` runs a command in
new network, mount and PID namespaces. When it ends, the kernel ends every
process that it started and removes every device.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile

from os_vif_xenbridge.testing import commands

CLONE_NEWNET = 0x40000000
_CLONE_NEWNS = 0x00020000
_AS_INIT = "--as-init"


def run(command: Sequence[str]) -> int:
    """Run a command in a new sandbox, and return its exit status."""
    # If this process is killed, the sandbox dies with it.
    unshare = [commands.locate("setpriv"), "--pdeathsig", "KILL"]
    unshare += [commands.locate("unshare"), "--net", "--mount", "--pid"]
    unshare += ["--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    init = [sys.executable, "-m", __spec__.name, _AS_INIT]
    with tempfile.TemporaryDirectory(prefix="xenbridge-") as scratch:
        # Some tests drop to an unprivileged user.
        os.chmod(scratch, 0o1777)
        return subprocess.call(
            [*unshare, *init, *command],
            env={**os.environ, "TMPDIR": scratch},
        )


def is_inside() -> bool:
    with open("/proc/1/cmdline", "rb") as cmdline:
        return _AS_INIT.encode() in cmdline.read().split(b"\0")


def require_inside() -> None:
    if not is_inside():
        raise commands.RigError(
            "a rig runs only in a sandbox: use tools/test, or start the "
            f"command with 'python -m {__spec__.name}'"
        )


@contextlib.contextmanager
def fresh_network() -> Iterator[None]:
    """Move this thread, and all it starts, to a new, empty network."""
    require_inside()
    libc_call("unshare", CLONE_NEWNET | _CLONE_NEWNS)
    _mount_sys_and_run()
    try:
        yield
    finally:
        commands.run("umount", "--lazy", "--no-mtab", "/run", "/sys")


def libc_call(function: str, *arguments: int) -> None:
    """Call unshare or setns, which `os` has only from Python 3.12."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def _mount_sys_and_run() -> None:
    # sysfs shows the network namespace of whoever mounted it.
    commands.run("mount", "--no-mtab", "-t", "sysfs", "sysfs", "/sys")
    commands.run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run")
    commands.run("ip", "link", "set", "lo", "up")


def _be_init(command: Sequence[str]) -> int:
    """Run the command, and reap the daemons that it orphans."""
    _mount_sys_and_run()
    child = subprocess.Popen(command)
    # The terminal sends an interrupt to the command as well.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            code = child.returncode = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    if sys.argv[1:2] == [_AS_INIT] and os.getpid() == 1:
        sys.exit(_be_init(sys.argv[2:]))
    sys.exit(run(sys.argv[1:]))

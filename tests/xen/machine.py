# SPDX-License-Identifier: Apache-2.0
"""A machine that runs Xen, emulated by QEMU, and the ways into it.

Commands reach dom0 through QEMU's guest agent, and each guest's serial port
is passed through dom0 to a socket here.
"""

import base64
import compileall
import io
import itertools
import json
import pathlib
import py_compile
import shlex
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time

from os_vif_xenbridge.testing import commands

PATIENCE = 900
"""Seconds for any one step. Emulation on a busy machine is very slow."""

_SITE_PACKAGES = "/usr/local/lib/python3.11/dist-packages"
_DOM0_LOGS = "journalctl --output short-monotonic; tail -vn+1 " + " ".join(
    f"/var/log/{pattern}"
    for pattern in ("xen/*.log", "openvswitch/*.log", "libvirt/libxl/*.log")
)


class Line:
    """A serial line, which QEMU offers as a unix socket."""

    def __init__(self, path):
        self._name = path.stem
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE)
        self._socket.connect(str(path))
        self._reader = self._socket.makefile(errors="replace")

    def close(self):
        self._reader.close()
        self._socket.close()

    def write(self, line):
        self._socket.sendall(f"{line}\n".encode())

    def read(self):
        try:
            line = self._reader.readline()
        except TimeoutError:
            raise commands.RigError(
                f"{self._name} was silent for {PATIENCE} s"
            ) from None
        if not line:
            raise commands.RigError(f"QEMU ended while {self._name} was read")
        return line.rstrip()


class Machine:
    def __init__(self, emulator):
        self.emulator = emulator
        self._agent = Line(emulator.sockets / "agent.sock")
        self._request_ids = itertools.count(time.time_ns())
        self._console_numbers = itertools.count()

    def close(self):
        self._agent.close()

    def new_console(self):
        """Return a device in dom0, and the line that it leads to."""
        name = f"guest{next(self._console_numbers)}"
        line = Line(self.emulator.sockets / f"{name}.sock")
        return f"/dev/virtio-ports/{name}", line

    def attempt(self, *command, stdin=b""):
        """Run a program in dom0, and return a `CompletedProcess`."""
        path, *arguments = words = [str(word) for word in command]
        started = self._ask(
            "guest-exec",
            {
                "path": path,
                "arg": arguments,
                "input-data": base64.b64encode(stdin).decode(),
                "capture-output": True,
            },
        )
        began = time.monotonic()
        while not (end := self._ask("guest-exec-status", started))["exited"]:
            if time.monotonic() > began + PATIENCE:
                raise subprocess.TimeoutExpired(words, PATIENCE)
            time.sleep(_pause(time.monotonic() - began))
        return subprocess.CompletedProcess(
            words,
            end["exitcode"] if "exitcode" in end else -end["signal"],
            base64.b64decode(end.get("out-data", "")).decode(),
            base64.b64decode(end.get("err-data", "")).decode(),
        )

    def run(self, *command, stdin=b""):
        """Run a program in dom0, and return what it printed."""
        done = self.attempt(*command, stdin=stdin)
        if done.returncode:
            raise commands.RigError(
                f"{shlex.join(done.args)} ended with {done.returncode}:\n"
                f"{done.stdout}{done.stderr}"
            )
        return done.stdout.strip()

    def reboot(self):
        def boots():
            log = self.emulator.logs / "dom0.log"
            return log.read_bytes().count(b"Xen version")

        before = boots()
        self.emulator.expect_silence()
        self.run("systemd-run", "--on-active=2", "systemctl", "reboot")
        # The agent would drop a request that came as it was being stopped.
        commands.wait_until(lambda: boots() > before, "a reboot", PATIENCE)
        self.await_boot()

    def await_boot(self):
        self.emulator.expect_boot()
        # A unit that has failed is no concern of the rig's.
        self.attempt("systemctl", "is-system-running", "--wait")

    def write(self, path, content):
        data = content.encode() if isinstance(content, str) else content
        self.run("dd", f"of={path}", "bs=1M", stdin=data)

    def install(self, wheel):
        self.write(f"/tmp/{wheel.name}", wheel.read_bytes())
        self.run(
            *("python3", "-m", "installer", "--no-compile-bytecode"),
            f"/tmp/{wheel.name}",
        )
        self.run("tar", "-xC", _SITE_PACKAGES, stdin=_bytecode(wheel))

    def ip(self, *lines, namespace=None):
        where = ("-netns", namespace) if namespace else ()
        self.run("ip", *where, "-batch", "-", stdin="\n".join(lines).encode())

    def vsctl(self, *arguments):
        return self.run("ovs-vsctl", *arguments)

    def links(self):
        listing = json.loads(self.run("ip", "-json", "link"))
        return {link["ifname"]: link for link in listing}

    def carriers(self, port):
        """Return the interfaces that neutron would take for a port."""
        where = f"external_ids:iface-id={port.id}"
        found = self.vsctl(
            "--bare", "--columns=name", "find", "Interface", where
        )
        return sorted(found.split())

    def inventory(self):
        """Name every device and every row that a plug might leave."""
        rows = {
            table: sorted(
                self.vsctl("--bare", "--columns=name", "list", table).split()
            )
            for table in ("Bridge", "Port", "Interface")
        }
        return {**rows, "devices": sorted(self.links())}

    def journal(self):
        return self.attempt("sh", "-c", _DOM0_LOGS).stdout

    def _ask(self, verb, arguments):
        number = next(self._request_ids)
        self._agent.write(
            json.dumps({"execute": verb, "arguments": arguments, "id": number})
        )
        # An interrupted test may have left a reply unread.
        while (reply := json.loads(self._agent.read())).get("id") != number:
            pass
        if "error" in reply:
            raise commands.RigError(f"{verb}: {reply['error']['desc']}")
        return reply["return"]


def _bytecode(wheel):
    """Return a tar file of it. Dom0 would take a minute to compile it."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.unpack_archive(wheel, scratch, "zip")
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(scratch, quiet=1, invalidation_mode=mode)
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as tar:
            for path in pathlib.Path(scratch).rglob("*.pyc"):
                tar.add(path, path.relative_to(scratch))
    return packed.getvalue()


def _pause(waited):
    """Each question costs dom0 time, so ask less often as the wait grows."""
    return min(0.1 + waited / 5, 3)

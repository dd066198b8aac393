# SPDX-License-Identifier: Apache-2.0
"""A machine that runs Xen, emulated by QEMU, and the ways into it.

It has no network card. Commands reach dom0 through QEMU's guest agent, and
each guest's serial port is passed through dom0 to a socket here.
"""

import base64
import contextlib
import itertools
import json
import shlex
import socket
import subprocess
import time

from os_vif_xenbridge.testing import commands

PATIENCE = 900
"""Seconds for any one step. Emulation on a busy machine is very slow."""

CONSOLES = 8
"""How many guests a run may start. Each keeps a log of its own."""

_XEN_OPTIONS = (
    "console=com1 com1=115200,8n1 dom0_mem=1536M,max:1536M noreboot "
    "spec-ctrl=no"
)
_DOM0_OPTIONS = (
    "console=hvc0 root=/dev/vda rw quiet mitigations=off cryptomgr.notests"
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
    def __init__(self, sockets):
        self._sockets = sockets
        self._agent = Line(sockets / "agent.sock")
        self._request_ids = itertools.count(time.time_ns())
        self._console_numbers = itertools.count()

    def close(self):
        self._agent.close()

    def new_console(self):
        """Return a device in dom0, and the line that it leads to."""
        name = f"guest{next(self._console_numbers)}"
        line = Line(self._sockets / f"{name}.sock")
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
        give_up = time.monotonic() + PATIENCE
        while not (end := self._ask("guest-exec-status", started))["exited"]:
            if time.monotonic() > give_up:
                raise subprocess.TimeoutExpired(words, PATIENCE)
            time.sleep(0.5)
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

    def write(self, path, content):
        data = content.encode() if isinstance(content, str) else content
        self.run("dd", f"of={path}", "bs=1M", stdin=data)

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


@contextlib.contextmanager
def powered_on(image, sockets, logs):
    """Run QEMU. Nothing is written to the image."""
    with subprocess.Popen(
        _qemu_command(sockets, logs), cwd=image, stdin=subprocess.DEVNULL
    ) as qemu:
        try:
            last_socket = sockets / f"guest{CONSOLES - 1}.sock"
            commands.wait_until(last_socket.exists, "QEMU to start", 120)
            yield
        finally:
            qemu.kill()


def _qemu_command(sockets, logs):
    def serial_port(name, known_as, *options):
        chardev = f"socket,id={name},path={sockets}/{name}.sock"
        return [
            *("-chardev", ",".join([chardev, "server=on,wait=off", *options])),
            *("-device", f"virtserialport,chardev={name},name={known_as}"),
        ]

    command = [
        "qemu-system-x86_64",
        # HVM guests need these two features, and "-cpu max" crashes dom0.
        *("-accel", "tcg", "-machine", "q35", "-cpu", "qemu64,+svm,+npt"),
        # Its clock counts instructions. By the real one, Xen's fixed limit
        # of 40 s for a hotplug script runs out whenever this host is busy.
        *("-icount", "shift=1", "-smp", "1", "-m", "3072", "-no-reboot"),
        *("-nodefaults", "-nic", "none", "-display", "none"),
        *("-kernel", "xen", "-append", _XEN_OPTIONS),
        *("-initrd", f"vmlinuz {_DOM0_OPTIONS},initrd"),
        *("-drive", "file=dom0.img,format=raw,if=virtio,snapshot=on"),
        *("-serial", f"file:{logs}/dom0.log", "-device", "virtio-serial"),
        *serial_port("agent", "org.qemu.guest_agent.0"),
    ]
    for name in (f"guest{number}" for number in range(CONSOLES)):
        command += serial_port(name, name, f"logfile={logs}/{name}.log")
    return command

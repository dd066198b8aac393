# SPDX-License-Identifier: Apache-2.0
"""A machine that runs Xen, emulated by QEMU, and the ways into it.

Commands reach dom0 through QEMU's guest agent, and each guest's serial port
is passed through dom0 to a socket here.
"""

import base64
import contextlib
import dataclasses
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

_XEN_OPTIONS = "console=com1 com1=115200,8n1 noreboot spec-ctrl=no"
_DOM0_OPTIONS = (
    "console=hvc0 root=/dev/vda rw quiet mitigations=off cryptomgr.notests "
    "net.ifnames=0"
)


_DOM0_LOGS = "journalctl --output short-monotonic; tail -vn+1 " + " ".join(
    f"/var/log/{pattern}"
    for pattern in ("xen/*.log", "openvswitch/*.log", "libvirt/libxl/*.log")
)


@dataclasses.dataclass(frozen=True)
class Hardware:
    """Dom0 gets one CPU, and `dom0_mb` of the memory."""

    cpus: int = 1
    memory_mb: int = 3072
    dom0_mb: int = 1536
    taps: tuple[str, ...] = ()
    """Devices here, each of which leads to a network card of the machine."""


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

    def reboot(self, console_log):
        def boots():
            return console_log.read_bytes().count(b"Xen version")

        before = boots()
        self.run("systemd-run", "--on-active=2", "systemctl", "reboot")
        # The agent would drop a request that came as it was being stopped.
        commands.wait_until(lambda: boots() > before, "a reboot", PATIENCE)
        self.run("systemctl", "is-system-running", "--wait")

    def write(self, path, content):
        data = content.encode() if isinstance(content, str) else content
        self.run("dd", f"of={path}", "bs=1M", stdin=data)

    def install(self, wheel):
        self.write(f"/tmp/{wheel.name}", wheel.read_bytes())
        self.run(
            *("python3", "-m", "installer", "--compile-bytecode", 0),
            f"/tmp/{wheel.name}",
        )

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


def _pause(waited):
    """Each question costs dom0 time, so ask less often as the wait grows."""
    return min(0.1 + waited / 10, 1)


@contextlib.contextmanager
def powered_on(image, sockets, logs, hardware):
    """Run QEMU. Nothing is written to the image."""

    def has_its_sockets_and_taps():
        last_socket = sockets / f"guest{CONSOLES - 1}.sock"
        devices = {name for _, name in socket.if_nameindex()}
        return last_socket.exists() and devices.issuperset(hardware.taps)

    with subprocess.Popen(
        _qemu_command(sockets, logs, hardware),
        cwd=image,
        stdin=subprocess.DEVNULL,
    ) as qemu:
        try:
            commands.wait_until(has_its_sockets_and_taps, "QEMU to start", 120)
            yield
        finally:
            qemu.kill()


def _qemu_command(sockets, logs, hardware):
    def serial_port(name, known_as, *options):
        chardev = f"socket,id={name},path={sockets}/{name}.sock"
        return [
            *("-chardev", ",".join([chardev, "server=on,wait=off", *options])),
            *("-device", f"virtserialport,chardev={name},name={known_as}"),
        ]

    size = f"{hardware.dom0_mb}M"
    dom0 = f"dom0_mem={size},max:{size} dom0_max_vcpus=1"
    command = [
        "qemu-system-x86_64",
        # HVM guests need these two features, and "-cpu max" crashes dom0.
        *("-accel", "tcg", "-machine", "q35", "-cpu", "qemu64,+svm,+npt"),
        # Its clock counts instructions. By the real one, Xen's fixed limits,
        # such as 40 s for a hotplug script, run out whenever dom0 is busy.
        *("-icount", "shift=1"),
        *("-smp", str(hardware.cpus), "-m", str(hardware.memory_mb)),
        *("-nodefaults", "-nic", "none", "-display", "none"),
        *("-kernel", "xen", "-append", f"{_XEN_OPTIONS} {dom0}"),
        *("-initrd", f"vmlinux {_DOM0_OPTIONS},initrd"),
        *("-drive", "file=dom0.img,format=raw,if=virtio,snapshot=on"),
        *("-serial", f"file:{logs}/dom0.log", "-device", "virtio-serial"),
        *serial_port("agent", "org.qemu.guest_agent.0"),
    ]
    for name in (f"guest{number}" for number in range(CONSOLES)):
        command += serial_port(name, name, f"logfile={logs}/{name}.log")
    for tap in hardware.taps:
        # With no header, dom0 must finish each frame's checksum itself.
        options = "script=no,downscript=no,vnet_hdr=off"
        command += ["-netdev", f"tap,id={tap},ifname={tap},{options}"]
        command += ["-device", f"virtio-net-pci,netdev={tap},romfile="]
    return command

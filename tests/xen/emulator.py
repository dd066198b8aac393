# SPDX-License-Identifier: Apache-2.0
"""Run QEMU for a machine that boots Xen, and notice if it freezes."""

import dataclasses
import json
import os
import pathlib
import signal
import socket
import subprocess
import threading
import time

from os_vif_xenbridge.testing import commands

CONSOLES = 8
"""How many guests a run may start. Each keeps a log of its own."""

SILENCE = 55
"""Seconds without dom0's heartbeat, after which the machine is frozen."""

_XEN_OPTIONS = (
    "console=com1 com1=115200,8n1 noreboot spec-ctrl=no guest_loglvl=all "
    "bootscrub=0"
)
_DOM0_OPTIONS = (
    "console=hvc0 root=/dev/vda rw quiet mitigations=off cryptomgr.notests "
    "net.ifnames=0"
)


@dataclasses.dataclass(frozen=True)
class Hardware:
    """One CPU: QEMU 7.2's instruction counting can starve a second one."""

    memory_mb: int = 3072
    dom0_mb: int = 1536
    taps: tuple[str, ...] = ()
    """Devices here, each of which leads to a network card of the machine."""
    number: int = 1
    """Makes the cards' addresses differ between machines."""
    shared: pathlib.Path | None = None
    """A directory here, which dom0 can mount as the 9p source ``shared``."""

    def mac(self, card):
        return f"52:54:00:00:{self.number:02x}:{card:02x}"


def _interrupt_the_run():
    os.kill(os.getpid(), signal.SIGINT)


class Emulator:
    """A context manager. Nothing is written to the image."""

    def __init__(self, image, sockets, logs, hardware):
        self.sockets = sockets
        self.logs = logs
        self.hardware = hardware
        self.on_freeze = _interrupt_the_run
        self._image = image
        self._off = threading.Event()
        self._beats_before_boot = 0

    def __enter__(self):
        self.logs.mkdir(parents=True, exist_ok=True)
        self._qemu = subprocess.Popen(
            _qemu_command(self.sockets, self.logs, self.hardware),
            cwd=self._image,
            stdin=subprocess.DEVNULL,
        )
        commands.wait_until(self._has_sockets_and_taps, "QEMU to start", 120)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._off.set()
        self._qemu.kill()
        self._qemu.wait()

    def monitor(self, command):
        """Give QEMU's monitor a command, and return what it printed."""
        requests = (
            {"execute": "qmp_capabilities"},
            {
                "execute": "human-monitor-command",
                "arguments": {"command-line": command},
            },
        )
        with socket.socket(socket.AF_UNIX) as qmp, qmp.makefile() as lines:
            qmp.settimeout(10)
            qmp.connect(str(self.sockets / "qmp.sock"))
            replies = (r for r in map(json.loads, lines) if "return" in r)
            for request in requests:
                qmp.sendall(json.dumps(request).encode())
                reply = next(replies)
        return reply["return"]

    def expect_silence(self):
        """Have the watchdog wait until the next boot's heartbeat."""
        self._beats_before_boot = float("inf")

    def expect_boot(self):
        self._beats_before_boot = self._beats()

    def _has_sockets_and_taps(self):
        last_socket = self.sockets / f"guest{CONSOLES - 1}.sock"
        devices = {name for _, name in socket.if_nameindex()}
        return last_socket.exists() and devices.issuperset(self.hardware.taps)

    def _beats(self):
        return (self.logs / "heartbeat.log").stat().st_size

    def _watch(self):
        beats, heard_at = 0, time.monotonic()
        while not self._off.wait(1):
            before, beats = beats, self._beats()
            if beats != before or beats <= self._beats_before_boot:
                heard_at = time.monotonic()
            elif time.monotonic() > heard_at + SILENCE:
                self._give_up()
                return

    def _give_up(self):
        try:
            registers = self.monitor("info registers -a")
        except OSError as error:
            registers = f"QEMU's monitor does not answer: {error}"
        (self.logs / "frozen.log").write_text(registers)
        self._qemu.kill()
        self.on_freeze()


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
        *("-m", str(hardware.memory_mb)),
        *("-nodefaults", "-nic", "none", "-display", "none"),
        *("-kernel", "xen", "-append", f"{_XEN_OPTIONS} {dom0}"),
        *("-initrd", f"vmlinux {_DOM0_OPTIONS},initrd"),
        *("-drive", "file=dom0.img,format=raw,if=virtio,snapshot=on"),
        *("-serial", f"file:{logs}/dom0.log", "-device", "virtio-serial"),
        *("-qmp", f"unix:{sockets}/qmp.sock,server=on,wait=off"),
        *("-chardev", f"file,id=heartbeat,path={logs}/heartbeat.log"),
        *("-device", "virtserialport,chardev=heartbeat,name=heartbeat"),
        *serial_port("agent", "org.qemu.guest_agent.0"),
    ]
    for name in (f"guest{number}" for number in range(CONSOLES)):
        command += serial_port(name, name, f"logfile={logs}/{name}.log")
    for index, tap in enumerate(hardware.taps):
        # With no header, dom0 must finish each frame's checksum itself.
        options = "script=no,downscript=no,vnet_hdr=off"
        command += ["-netdev", f"tap,id={tap},ifname={tap},{options}"]
        mac = hardware.mac(index)
        card = f"virtio-net-pci,netdev={tap},mac={mac},romfile="
        command += ["-device", card]
    if hardware.shared:
        options = "mount_tag=shared,security_model=passthrough"
        command += ["-virtfs", f"local,path={hardware.shared},{options}"]
    return command

# SPDX-License-Identifier: Apache-2.0
"""Notice a guest that the emulator has left hanging as it boots.

QEMU 7.2 forgets the interrupt shadow when it enters a guest, which may be the
cause. QEMU 10.0 is no way out: there each guest halts in its boot loader.
"""

import re
import time

BIOS_SECONDS = 120
"""The longest pause of a healthy BIOS is its boot menu's."""
KERNEL_SECONDS = 240
"""From a kernel's first call to Xen until it writes to xenstore."""


class BootWatchdog:
    def __init__(self, xens_console, has_used_xenstore):
        self._console = xens_console
        self._has_used_xenstore = has_used_xenstore
        self._first_seen = {}
        self._start = 0

    def forget_domains(self):
        """Xen counts its domids from 1 again when the host restarts."""
        self._first_seen.clear()
        self._start = len(self._read())

    def newly_hung(self):
        """Yield each domid only once, with the place where it hangs."""
        bios_lines = {}
        text = self._read()[self._start :]
        for domid, line in re.findall(r"(?m)^\(d(\d+)\) (.*)", text):
            bios_lines.setdefault(domid, []).append(line)
        for domid, lines in bios_lines.items():
            if not any("Booting from" in line for line in lines):
                if self._has_lasted((domid, len(lines)), BIOS_SECONDS):
                    yield domid, "BIOS"
            elif (
                f" d{domid}v0: upcall vector" in text
                and self._has_lasted((domid, "kernel"), KERNEL_SECONDS)
                and not self._has_used_xenstore(domid)
            ):
                yield domid, "kernel"

    def _read(self):
        return self._console.read_text(errors="replace")

    def _has_lasted(self, state, seconds):
        """Return True once, when the state has become that old."""
        now = time.monotonic()
        if now < self._first_seen.setdefault(state, now) + seconds:
            return False
        self._first_seen[state] = float("inf")
        return True

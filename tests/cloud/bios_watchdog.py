# SPDX-License-Identifier: Apache-2.0
"""Notice a guest that the emulator has left hanging in its BIOS.

QEMU 7.2 forgets the interrupt shadow when it enters a guest, which may be the
cause. QEMU 10.0 is no way out: there each guest halts in its boot loader.
"""

import re
import time

SILENCE = 120
"""Seconds. The longest pause of a healthy BIOS is its boot menu's."""


class BiosWatchdog:
    def __init__(self, xens_console):
        self._console = xens_console
        self._last_heard = {}

    def newly_hung(self):
        """Return the domids, each only once."""
        lines = {}
        text = self._console.read_text(errors="replace")
        for domid, line in re.findall(r"(?m)^\(d(\d+)\) (.*)", text):
            lines.setdefault(domid, []).append(line)
        return [d for d, said in lines.items() if self._is_hung(d, said)]

    def _is_hung(self, domid, lines):
        if any("Booting from" in line for line in lines):
            return False
        key, now = (domid, len(lines)), time.monotonic()
        if now < self._last_heard.setdefault(key, now) + SILENCE:
            return False
        self._last_heard[key] = float("inf")
        return True

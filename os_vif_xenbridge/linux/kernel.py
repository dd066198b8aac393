# SPDX-License-Identifier: Apache-2.0
"""The Linux back end. So far it can only look."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge import backend, config, exceptions, marks, wiring
from os_vif_xenbridge.deadline import Deadline


class Kernel:
    def __init__(self, settings: config.Settings) -> None:
        self._settings = settings

    def plug(
        self, nic: wiring.Wiring, deadline: Deadline, undo: list[backend.Undo]
    ) -> None:
        raise exceptions.InvalidVIFError("Linux devices are not supported")

    def unplug(self, port_id: str, deadline: Deadline) -> None:
        """Remove the port's devices. With none, start no privsep helper."""

    def compare(
        self, nics: Sequence[wiring.Wiring], deadline: Deadline
    ) -> dict[str, list[backend.Difference]]:
        raise exceptions.InvalidVIFError("Linux devices are not supported")

    def marks(self, deadline: Deadline) -> dict[str, str]:
        return {}

    def recorded(self, port_id: str) -> wiring.Wiring | None:
        """Return the wiring that the port's devices are marked with.

        Every plug asks, so this must stay a few reads of sysfs.
        """
        for prefix in ("xbr", "xbi"):
            mark = _read(wiring.device_name(prefix, port_id), "ifalias")
            if mark and marks.owner(mark) == port_id:
                return marks.decode(mark)
        return None

    def address_of(self, device: str) -> str | None:
        """Return a device's MAC address, or None if there is no device."""
        return _read(device, "address")

    def close(self) -> None:
        """Stop the privsep helper, if it runs."""


def _read(device: str, attribute: str) -> str | None:
    try:
        with open(f"/sys/class/net/{device}/{attribute}") as file:
            return file.read().strip()
    except FileNotFoundError:
        return None

# SPDX-License-Identifier: Apache-2.0
"""The rig notices a machine that has frozen."""

import contextlib
import threading

from tests.xen import emulator, machine


def test_a_machine_that_stops_is_ended_with_its_registers(files, tmp_path):
    froze = threading.Event()
    hardware = emulator.Hardware()
    with (
        emulator.Emulator(
            files / "image", tmp_path, tmp_path, hardware
        ) as qemu,
        contextlib.closing(machine.Machine(qemu)) as dom0,
    ):
        qemu.on_freeze = froze.set
        dom0.await_boot()
        assert not froze.wait(10)
        qemu.monitor("stop")
        assert froze.wait(emulator.SILENCE + 10)
    assert "RIP=" in (tmp_path / "frozen.log").read_text()

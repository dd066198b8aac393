# SPDX-License-Identifier: Apache-2.0
"""Nova 33 runs the plugin in green threads."""

import sys

from os_vif_xenbridge.testing import commands

_PROGRAM = """
import eventlet
eventlet.monkey_patch()
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import firewall
more_than_a_pipe_holds = "x" * 2**20
done = firewall._run(["false"], Deadline.after(30), more_than_a_pipe_holds)
print(done.returncode)
"""


def test_a_program_that_ends_without_reading_blocks_no_plug():
    assert commands.run(sys.executable, "-c", _PROGRAM, timeout=60) == "1"

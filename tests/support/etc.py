# SPDX-License-Identifier: Apache-2.0
"""Let a test change /etc, in its own mount namespace."""

import contextlib
import pathlib
import tempfile

from os_vif_xenbridge.testing import commands, sandbox


@contextlib.contextmanager
def private_copy():
    """Use it inside `sandbox.fresh_network`, whose /run holds the copy."""
    sandbox.require_inside()
    copy = tempfile.mkdtemp(dir="/run")
    commands.run("cp", "--archive", "/etc/.", copy)
    commands.run("mount", "--no-mtab", "--bind", copy, "/etc")
    try:
        yield pathlib.Path("/etc")
    finally:
        commands.run("umount", "--lazy", "--no-mtab", "/etc")

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge demo``."""

from __future__ import annotations

import argparse
import sys

from os_vif_xenbridge.cli import base
from os_vif_xenbridge.testing import sandbox


class Demo(base.Command):
    """Show the fault and its cure in a private Open vSwitch."""

    EXAMPLE = "demo"
    TROUBLE = "it did not go as it should"

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        # Importing os-vif makes oslo warn of deprecations that are not ours.
        python = [sys.executable, "-W", "ignore"]
        return sandbox.run([*python, "-m", "os_vif_xenbridge.testing.demo"])

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge status``: could a plug work now?"""

from __future__ import annotations

import argparse
from typing import Any

from os_vif_xenbridge import configuration
from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.hotplug import status as hotplug
from os_vif_xenbridge.ops import batch, status
from os_vif_xenbridge.wiring import USUAL_BRIDGE


class Status(base.Table):
    """Say whether a plug could work now."""

    COLUMNS = status.PartStatus._fields
    EXAMPLE = "status"
    TROUBLE = "a part has failed"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)

    def rows(self, args: argparse.Namespace) -> Any:
        parts = status.status(
            self.host,
            args.bridge or USUAL_BRIDGE,
            status.Nova(
                configuration.compute_driver(),
                configuration.files_read(),
                configuration.plugins_ovsdb(),
            ),
        )
        parts.append(status.PartStatus("hotplug", *hotplug.status()))
        if mistakes := configuration.mistakes():
            detail = ". ".join(mistakes)
            parts.append(status.PartStatus("options", "warning", detail))
        if any(part.state == batch.FAILED for part in parts):
            self.status = exits.TROUBLE
        return parts

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge status``: could a plug work now?"""

from __future__ import annotations

import argparse
from typing import Any

from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.health import daemon_status, status
from os_vif_xenbridge.install import script_status as hotplug
from os_vif_xenbridge.model.outcomes import FAILED
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE


class Status(base.Table):
    """Check whether a plug could work now."""

    COLUMNS = status.PartStatus._fields
    EXAMPLE = "status"
    TROUBLE = "a part has failed"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)

    def rows(self, args: argparse.Namespace) -> Any:
        parts = status.status(
            self.host,
            args.bridge or DEFAULT_BRIDGE,
            status.Nova(
                self.host.settings.compute_driver,
                files.files_read(),
                files.plugins_ovsdb(),
            ),
        )
        parts.append(status.PartStatus("hotplug", *hotplug.status()))
        parts.append(status.PartStatus("daemon", *daemon_status.status()))
        if mistakes := files.misspellings():
            detail = ". ".join(mistakes)
            parts.append(status.PartStatus("options", "warning", detail))
        if any(part.state == FAILED for part in parts):
            self.status = exits.TROUBLE
        return parts

# SPDX-License-Identifier: Apache-2.0
"""``xenbridge status``: could a plug work now?"""

from __future__ import annotations

import argparse
from typing import Any

from os_vif_xenbridge.cli import base, exits
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.health import daemon_status, neutron_status, status
from os_vif_xenbridge.install import script_status as hotplug
from os_vif_xenbridge.model.outcomes import FAILED
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE
from os_vif_xenbridge.neutron.access import Access


class Status(base.Table):
    """Check whether a plug could work now."""

    COLUMNS = status.PartStatus._fields
    COVERS_POOL = True
    EXAMPLE = "status"
    TROUBLE = "a part has failed"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)

    def rows(self, args: argparse.Namespace) -> Any:
        parts = self._of_pool() if self.pool else self._of_host(args)
        if any(state == FAILED for _, state, *_ in parts):
            self.status = exits.TROUBLE
        return parts

    def _of_pool(self) -> list[Any]:
        from os_vif_xenbridge.pool import status

        assert self.pool
        cloud = self.app.options.os_cloud or self.pool.config.cloud
        return list(
            status.status(self.pool, Access(self.host.settings, cloud))
        )

    def _of_host(self, args: argparse.Namespace) -> list[Any]:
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
        settings = self.host.settings
        neutron = neutron_status.status(
            Access.briefly(settings, self.app.options.os_cloud),
            has_nova=bool(settings.compute_driver),
        )
        parts.append(status.PartStatus("neutron", *neutron))
        if mistakes := files.misspellings():
            detail = ". ".join(mistakes)
            parts.append(status.PartStatus("options", "warning", detail))
        return parts

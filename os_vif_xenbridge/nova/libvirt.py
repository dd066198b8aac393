# SPDX-License-Identifier: Apache-2.0
"""Nova's libvirt driver, with its NICs sent to the plugin."""

from __future__ import annotations

from typing import Any

from nova.virt.libvirt import driver as libvirt_driver
from oslo_config import cfg

from os_vif_xenbridge import config
from os_vif_xenbridge.nova import hooks, migration, vif_driver


class LibvirtDriver(libvirt_driver.LibvirtDriver):  # type: ignore[misc]
    """Nova's libvirt driver, with each new NIC on an interim bridge."""

    wires_new_nics = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        hooks.require(self)
        _require_valid_options()
        self.vif_driver: vif_driver.VIFDriver = vif_driver.VIFDriver(
            self.vif_driver.host, wires_new_nics=self.wires_new_nics
        )

    def check_can_live_migrate_destination(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        data = super().check_can_live_migrate_destination(
            context, instance, *args, **kwargs
        )
        if self.wires_new_nics:
            migration.offer(instance, data)
        return data

    def check_can_live_migrate_source(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        data = super().check_can_live_migrate_source(
            context, instance, *args, **kwargs
        )
        migration.answer(instance, data)
        return data


class DrainingLibvirtDriver(LibvirtDriver):
    """The way back: keeps up the interim bridges in use, and adds none."""

    wires_new_nics = False


def _require_valid_options() -> None:
    """Fail at start-up, and not at some tenant's first boot."""
    cfg.CONF.register_opts(config.OPTS, config.GROUP)
    config.Settings.read(cfg.CONF[config.GROUP])

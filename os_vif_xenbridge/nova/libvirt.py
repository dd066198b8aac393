# SPDX-License-Identifier: Apache-2.0
"""Nova's libvirt driver, with its NICs sent to the plugin."""

from __future__ import annotations

from typing import Any

from nova import exception
from nova.virt.libvirt import driver as libvirt_driver
from oslo_config import cfg
from oslo_log import log as logging

from os_vif_xenbridge.conf import opts
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.nova import guards, hooks, migration, reasons, vif_driver

LOG = logging.getLogger(__name__)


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

    def init_host(self, host: str) -> None:
        super().init_host(host)
        guards.install(hooks.manager_of(self.virtapi))

    def _create_guest_with_network(
        self,
        context: Any,
        xml: str,
        instance: Any,
        network_info: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        try:
            return super()._create_guest_with_network(
                context, xml, instance, network_info, *args, **kwargs
            )
        except BaseException as error:
            # Nova cleans up after an error, but not after an interruption,
            # such as eventlet's Timeout.
            if not isinstance(error, Exception):
                self._undo_start(instance, network_info)
            raise

    def _undo_start(self, instance: Any, network_info: Any) -> None:
        try:
            self._destroy(instance)
            self._unplug_vifs(instance, network_info, ignore_errors=True)
        except Exception as error:
            LOG.warning("Cannot undo a start: %s", error, instance=instance)

    def attach_interface(
        self, context: Any, instance: Any, image_meta: Any, vif: Any
    ) -> None:
        try:
            super().attach_interface(context, instance, image_meta, vif)
        except BaseException as error:
            # The plugin has undone its own work, and what is left of the
            # port may be another guest's.
            if vif_driver.is_refusal(error):
                raise
            self._undo_attach(context, instance, vif)
            if not isinstance(error, Exception):
                raise
            reason = f"Cannot attach port {vif['id']}"
            reasons.record(instance, reason, f"{reason}: {error}")
            # Nova frees the port only after one of its own exceptions.
            raise exception.InterfaceAttachFailed(
                instance_uuid=instance.uuid
            ) from error

    def _undo_attach(self, context: Any, instance: Any, vif: Any) -> None:
        try:
            self.detach_interface(context, instance, vif)
        except Exception as error:
            LOG.warning(
                "Cannot detach port %s: %s",
                vif["id"],
                error,
                instance=instance,
            )
        finally:
            # The detach may have failed before it came to this.
            self._unplug_vifs(instance, [vif], ignore_errors=True)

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
    """Keeps the interim bridges that are in use, and adds no new ones."""

    wires_new_nics = False


def _require_valid_options() -> None:
    """Check the options at start-up, instead of at the first boot."""
    cfg.CONF.register_opts(opts.OPTS, opts.GROUP)
    Settings.read(cfg.CONF[opts.GROUP])

# SPDX-License-Identifier: Apache-2.0
"""The NICs that an HVM guest can have."""

from __future__ import annotations

from typing import Any

from nova import exception

from os_vif_xenbridge.nova import vif_driver


class XenVIFDriver(vif_driver.VIFDriver):
    def get_vif_model(
        self, image_meta: Any = None, vif_model: str | None = None
    ) -> Any:
        """Never virtio. With no model Xen emulates an rtl8139."""
        return image_meta and image_meta.properties.get("hw_vif_model")

    def get_config(
        self, instance: Any, vif: Any, *args: Any, **kwargs: Any
    ) -> Any:
        _require_bridged(vif)
        interface = super().get_config(instance, vif, *args, **kwargs)
        if self._is_running(instance):
            # A model asks for an emulated card, which cannot be hot-plugged.
            interface.model = None
        return interface

    def plug(self, instance: Any, vif: Any) -> None:
        _require_bridged(vif)
        super().plug(instance, vif)

    def _is_running(self, instance: Any) -> bool:
        try:
            return bool(self.host.get_guest(instance).is_active())
        except exception.InstanceNotFound:
            return False


def _require_bridged(vif: Any) -> None:
    if vif_driver.for_plugin(vif) is None:
        raise exception.VirtualInterfacePlugException(
            f"Xen cannot use port {vif['id']}, whose vnic_type is "
            f"{vif['vnic_type']} and vif_type {vif['type']}"
        )

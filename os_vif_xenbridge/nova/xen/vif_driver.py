# SPDX-License-Identifier: Apache-2.0
"""The NICs that an HVM guest can have."""

from __future__ import annotations

from typing import Any

from nova import exception

from os_vif_xenbridge.nova import reasons, vif_driver
from os_vif_xenbridge.nova.xen import obstacles


class XenVIFDriver(vif_driver.VIFDriver):
    def get_vif_model(
        self, image_meta: Any = None, vif_model: str | None = None
    ) -> Any:
        """Return the image's model, never virtio. Xen's default is rtl8139."""
        return image_meta and image_meta.properties.get("hw_vif_model")

    def get_config(
        self, instance: Any, vif: Any, *args: Any, **kwargs: Any
    ) -> Any:
        require_bridged(instance, [vif])
        interface = super().get_config(instance, vif, *args, **kwargs)
        if self._is_running(instance):
            # A model asks for an emulated card, which cannot be hot-plugged.
            interface.model = None
        return interface

    def plug(self, instance: Any, vif: Any) -> None:
        require_bridged(instance, [vif])
        super().plug(instance, vif)

    def _is_running(self, instance: Any) -> bool:
        try:
            return bool(self.host.get_guest(instance).is_active())
        except exception.InstanceNotFound:
            return False


def require_bridged(instance: Any, network_info: Any) -> None:
    if cause := obstacles.to_ports(network_info):
        reasons.record(instance, cause)
        # After this one nova tries a boot on another host, which may work.
        raise exception.VirtualInterfacePlugException(cause)

# SPDX-License-Identifier: Apache-2.0
"""The NICs that an HVM guest can have."""

from __future__ import annotations

from typing import Any

from nova import exception

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.nova import reasons, vif_driver
from os_vif_xenbridge.nova.xen import obstacles, properties
from os_vif_xenbridge.xen import guest_config

PV_ONLY = "netfront"


class XenVIFDriver(vif_driver.VIFDriver):
    def get_vif_model(
        self, image_meta: Any = None, vif_model: str | None = None
    ) -> Any:
        """Return the image's model, never virtio. Xen's default is rtl8139."""
        if image_meta is None:
            return None
        return properties.for_nova(image_meta).properties.get("hw_vif_model")

    def get_config(
        self, instance: Any, vif: Any, *args: Any, **kwargs: Any
    ) -> Any:
        require_bridged(instance, [vif])
        interface = super().get_config(instance, vif, *args, **kwargs)
        if self._is_running(instance):
            # An emulated card cannot be hot-plugged. With no model, the guest
            # would get one at a migration, and then fail to start.
            interface.model = PV_ONLY
        bridge = naming.interim_bridge_name(vif["id"])
        # Nova finds a NIC to detach by its source, so a defined one keeps it.
        if interface.source_dev == bridge and not any(
            nic.source_dev == bridge for nic in self._defined(instance, vif)
        ):
            _use_our_script(interface, vif["id"])
        return interface

    def plug(self, instance: Any, vif: Any) -> None:
        require_bridged(instance, [vif])
        super().plug(instance, vif)

    def _is_running(self, instance: Any) -> bool:
        try:
            return bool(self.host.get_guest(instance).is_active())
        except exception.InstanceNotFound:
            return False


def _use_our_script(interface: Any, port_id: str) -> None:
    """Xen makes new devices at each reboot and kexec, without nova.

    Its own script leaves them at MTU 1500. Ours takes the bridge and the MTU
    from the plugged port.
    """
    interface.source_dev = port_id
    interface.script = guest_config.SCRIPT
    interface.vporttype = None


def require_bridged(instance: Any, network_info: Any) -> None:
    if cause := obstacles.to_ports(network_info):
        reasons.record(instance, cause)
        # After this one nova tries a boot on another host, which may work.
        raise exception.VirtualInterfacePlugException(cause)

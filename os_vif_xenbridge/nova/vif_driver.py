# SPDX-License-Identifier: Apache-2.0
"""Sends each VIF to the plugin, or to nova's usual code."""

from __future__ import annotations

from typing import Any

from nova import exception
from nova.network import os_vif_util
from nova.privsep import linux_net
from nova.virt.libvirt import config as libvirt_config
from nova.virt.libvirt import vif as libvirt_vif
import os_vif
from os_vif import exception as os_vif_exception
from os_vif.objects import vif as vif_objects

from os_vif_xenbridge import exceptions, plugin
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.nova import migration, reasons
from os_vif_xenbridge.xen import guest_config

_BRIDGED: tuple[type, ...] = (
    vif_objects.VIFOpenVSwitch,
    vif_objects.VIFBridge,
)
_REPLACED_PLUGINS = ("ovs", "linux_bridge")
_FAULTS_OF_ONE_PORT = (exceptions.ConflictError, exceptions.InvalidVIFError)


class VIFDriver(libvirt_vif.LibvirtGenericVIFDriver):  # type: ignore[misc]
    def __init__(self, host: Any, *, wires_new_nics: bool) -> None:
        super().__init__(host)
        self._wires_new_nics = wires_new_nics

    def get_config(
        self, instance: Any, vif: Any, *args: Any, **kwargs: Any
    ) -> Any:
        interface = super().get_config(instance, vif, *args, **kwargs)
        routed = for_plugin(vif)
        if routed and self._belongs_on_interim_bridge(instance, vif):
            _point_at_interim_bridge(interface, routed)
            interface.target_dev = self._device_name(instance, vif)
        return interface

    def plug(self, instance: Any, vif: Any) -> None:
        routed = for_plugin(vif)
        if routed and self._belongs_on_interim_bridge(instance, vif):
            # Nova asks for a port or a tap so that neutron has one early.
            # The uplink serves for that, and libvirt makes the guest's.
            _clear_flags(routed, "create_port", "create_tap")
            _plug(instance, routed)
        elif routed and _has_interim_bridge(routed):
            # `xenbridge adopt` has moved the guest, whose definition still
            # counts on a port made for it. Any tap for it exists already.
            _clear_flags(routed, "create_tap")
            _plug(instance, routed)
        else:
            super().plug(instance, vif)

    def unplug(self, instance: Any, vif: Any) -> None:
        """Remove both wirings, because the domain may no longer exist.

        Each plugin succeeds for a port that it never plugged.
        """
        try:
            self._remove_interim_bridge(instance, vif)
        finally:
            # The linux_bridge plugin undoes nothing, and os-vif 5 lacks it.
            if vif["type"] != "bridge":
                super().unplug(instance, vif)

    def _remove_interim_bridge(self, instance: Any, vif: Any) -> None:
        if not (routed := for_plugin(vif)):
            return
        try:
            os_vif.unplug(routed, os_vif_util.nova_to_osvif_instance(instance))
        except os_vif_exception.ExceptionBase as error:
            raise exception.InternalError(
                f"Cannot unplug port {vif['id']}: {error.__context__ or error}"
            ) from error

    def _belongs_on_interim_bridge(self, instance: Any, vif: Any) -> bool:
        """Return True for a new NIC, or one defined on its interim bridge.

        Rewiring a NIC would cut a running guest off, and nova finds a NIC to
        detach by comparing our XML with the domain's. A hard reboot drops the
        definition, and a live migration writes a new one.
        """
        agreement = migration.agreement(vif)
        if agreement is not None:
            return agreement
        if defined := self._defined(instance, vif):
            return any(
                guest_config.names_port(nic.source_dev or "", vif["id"])
                for nic in defined
            )
        return self._wires_new_nics

    def _device_name(self, instance: Any, vif: Any) -> str | None:
        """Return the device's name, or None if the definition has another.

        With no name, our XML matches the NIC whatever libvirt has called it.
        """
        name = naming.guest_device_name(vif["id"])
        if migration.agreement(vif):
            return name
        defined = {nic.target_dev for nic in self._defined(instance, vif)}
        return None if defined and name not in defined else name

    def _defined(self, instance: Any, vif: Any) -> list[Any]:
        """Return the domain's interfaces that have the VIF's address."""
        try:
            domain = self.host.get_guest(instance).get_config()
        except exception.InstanceNotFound:
            return []
        return [
            device
            for device in domain.devices
            if isinstance(device, libvirt_config.LibvirtConfigGuestInterface)
            and device.mac_addr.lower() == vif["address"].lower()
        ]


def for_plugin(vif: Any) -> Any:
    """Return the VIF as the plugin takes it, or None if it is not for us."""
    routed: Any = os_vif_util.nova_to_osvif_vif(vif) if vif["type"] else None
    if type(routed) not in _BRIDGED or routed.plugin not in _REPLACED_PLUGINS:
        return None
    routed.plugin = plugin.NAME
    return routed


def _clear_flags(vif: Any, *flags: str) -> None:
    for flag in flags:
        if "port_profile" in vif and flag in vif.port_profile:
            setattr(vif.port_profile, flag, False)


def _has_interim_bridge(vif: Any) -> bool:
    return bool(linux_net.device_exists(naming.interim_bridge_name(vif.id)))


def _plug(instance: Any, vif: Any) -> None:
    try:
        os_vif.plug(vif, os_vif_util.nova_to_osvif_instance(instance))
    except os_vif_exception.ExceptionBase as error:
        cause = error.__context__ or error
        message = f"Cannot plug port {vif.id}: {cause}"
        # After a boot, nova would report only that no host was left.
        reasons.record(instance, f"Cannot plug port {vif.id}", message)
        # At start-up nova answers the first by putting the instance in
        # ERROR, and the second by exiting. A fault of the whole host must
        # not put every instance in ERROR.
        if isinstance(cause, _FAULTS_OF_ONE_PORT):
            raise exception.VirtualInterfacePlugException(message) from error
        raise exception.InternalError(message) from error


def is_refusal(error: BaseException) -> bool:
    """Return True if a plug raised this, and so has undone its work."""
    return isinstance(
        error, exception.VirtualInterfacePlugException
    ) or isinstance(error.__cause__, os_vif_exception.PlugException)


def _point_at_interim_bridge(interface: Any, vif: Any) -> None:
    interface.net_type = "bridge"
    interface.source_dev = naming.interim_bridge_name(vif.id)
    # Nova 33 and later set this for a tap that they expect us to have made.
    interface.managed = None
    is_ovs = isinstance(vif, vif_objects.VIFOpenVSwitch)
    interface.vporttype = "openvswitch" if is_ovs else None
    # No interfaceid: only the uplink may carry the port's.
    interface.vportparams = []

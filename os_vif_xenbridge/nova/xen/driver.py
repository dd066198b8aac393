# SPDX-License-Identifier: Apache-2.0
"""Nova's libvirt driver, running HVM guests through ``xen:///system``."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from nova import exception
from nova.compute import power_state
from nova.virt import event as virt_event
from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.nova import hooks, libvirt
from os_vif_xenbridge.nova.xen import domain, host, mtu, options, properties
from os_vif_xenbridge.nova.xen import vif_driver as xen_vif_driver

LOG = logging.getLogger(__name__)

_NO_VOLUMES = "The Xen driver does not support volumes"
_NO_MIGRATION = "the Xen driver cannot resize or migrate an instance"

_CAPABILITIES = (
    "has_imagecache",
    "supports_attach_interface",
    "supports_image_type_qcow2",
    "supports_image_type_raw",
)
_TRAITS = (
    "COMPUTE_ARCH_X86_64",
    "COMPUTE_GRAPHICS_MODEL_CIRRUS",
    "COMPUTE_NET_VIF_MODEL_E1000",
    "COMPUTE_NET_VIF_MODEL_RTL8139",
    "COMPUTE_STORAGE_BUS_IDE",
    "COMPUTE_STORAGE_BUS_SCSI",
    "HW_ARCH_X86_64",
)


class XenDriver(libvirt.LibvirtDriver):
    """Runs as nova's ``virt_type = qemu``, and corrects what that assumes.

    Of the types that nova knows, it alone has ACPI, a disk driver's name and
    the wait for ``network-vif-plugged``, and no timer that Xen refuses.
    """

    def __init__(self, virtapi: Any, read_only: bool = False) -> None:
        try:
            options.adapt()
            host.require_xen()
            super().__init__(virtapi, read_only)
            hooks.require_for_xen(self)
            # Nova has no factory for either.
            self._host = host.XenHost(
                self._uri(),
                read_only,
                lifecycle_event_handler=self.emit_event,
                conn_event_handler=self._handle_conn_event,
            )
            self._host.require_libvirt()
        except (exceptions.XenbridgeError, exception.InternalError) as error:
            # An exception would bury the cause under a traceback.
            LOG.error("xenbridge.XenDriver cannot start: %s", error)
            sys.exit(1)
        self.vif_driver = xen_vif_driver.XenVIFDriver(
            self._host, wires_new_nics=True
        )

    # What this host offers.

    def _update_host_specific_capabilities(self) -> None:
        for name in self.capabilities:
            self.capabilities[name] &= name in _CAPABILITIES

    @property
    def static_traits(self) -> dict[str, bool]:
        # Nova's are QEMU's devices and the host's CPU flags, of which Xen
        # hides some from guests. False takes a trait out of placement.
        return (
            dict.fromkeys(super().static_traits, False)
            | dict.fromkeys(_TRAITS, True)
            | {"HW_CPU_HYPERTHREADING": self._host.has_hyperthreading}
        )

    def _get_instance_capabilities(self) -> list[tuple[str, str, str]]:
        return [("i686", "xen", "hvm"), ("x86_64", "xen", "hvm")]

    # A guest's definition.

    def _get_guest_config(
        self,
        instance: Any,
        network_info: Any,
        image_meta: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        # A rescue or an unshelve comes with no earlier call to refuse.
        if cause := properties.unmet(image_meta, instance.flavor):
            raise exception.InvalidInput(reason=cause)
        guest = super()._get_guest_config(
            instance, network_info, image_meta, *args, **kwargs
        )
        domain.adapt(guest, self._get_console_log_path(instance))
        return guest

    def _register_undefined_instance_details(self, *args: Any) -> None:
        """Record no defaults.

        Nova would note virtio as the image's choice, and pass that on to
        its snapshots. What Xen gives a guest does not vary.
        """

    # A guest's NICs.

    def _create_guest(self, *args: Any, **kwargs: Any) -> Any:
        guest = super()._create_guest(*args, **kwargs)
        mtu.apply(guest)
        return guest

    def attach_interface(
        self, context: Any, instance: Any, image_meta: Any, vif: Any
    ) -> None:
        super().attach_interface(context, instance, image_meta, vif)
        try:
            mtu.apply(self._host.get_guest(instance))
        except exception.InternalError:
            self.detach_interface(context, instance, vif)
            raise

    def emit_event(self, event: Any) -> None:
        """See to the new devices of a guest that has rebooted."""
        if (
            isinstance(event, virt_event.LifecycleEvent)
            and event.transition == virt_event.EVENT_LIFECYCLE_STARTED
        ):
            try:
                mtu.apply(self._host.guest_by_uuid(event.uuid))
            except Exception as error:
                # This thread delivers every guest's events.
                LOG.warning("%s", error, instance_uuid=event.uuid)
        super().emit_event(event)

    def _detach_from_live_and_wait_for_event(
        self, dev: Any, guest: Any, instance_uuid: str, device_name: str
    ) -> None:
        """On Xen the call itself waits, and no event follows."""
        self._detach_sync(
            dev, guest, instance_uuid, device_name, persistent=False, live=True
        )

    # Refusals. Each is the first call that nova makes for its operation, and
    # raises what nova answers by leaving the instance as it was.

    def prepare_for_spawn(self, instance: Any) -> None:
        _require_bootable(instance, instance.image_meta)
        super().prepare_for_spawn(instance)

    def rebuild(
        self,
        context: Any,
        instance: Any,
        image_meta: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        _require_bootable(instance, image_meta)
        super().rebuild(context, instance, image_meta, *args, **kwargs)

    def default_device_names_for_instance(
        self, instance: Any, root_device_name: str, *mappings: Any
    ) -> None:
        if any(disk.is_volume for disks in mappings for disk in disks):
            raise exception.InvalidBDM(_NO_VOLUMES)
        super().default_device_names_for_instance(
            instance, root_device_name, *mappings
        )

    def get_device_name_for_instance(self, *args: Any) -> NoReturn:
        raise exception.InvalidVolume(reason=_NO_VOLUMES)

    def get_volume_connector(self, instance: Any) -> NoReturn:
        """For a volume that was attached while the instance was shelved."""
        raise exception.InvalidVolume(reason=_NO_VOLUMES)

    def snapshot(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        if self.get_info(instance).state != power_state.SHUTDOWN:
            reason = "Xen can take a snapshot only of a stopped instance"
            # Nova removes the image, but shows nobody why.
            LOG.error(reason, instance=instance)
            raise NotImplementedError(reason)
        super().snapshot(context, instance, *args, **kwargs)

    def suspend(self, context: Any, instance: Any) -> NoReturn:
        raise NotImplementedError("The Xen driver cannot suspend an instance")

    def migrate_disk_and_power_off(
        self, *args: Any, **kwargs: Any
    ) -> NoReturn:
        raise exception.InstanceFaultRollback(
            exception.ResizeError(reason=_NO_MIGRATION)
        )

    def check_can_live_migrate_destination(
        self, *args: Any, **kwargs: Any
    ) -> NoReturn:
        raise exception.MigrationPreCheckError(reason=_NO_MIGRATION)

    check_can_live_migrate_source = check_can_live_migrate_destination


def _require_bootable(instance: Any, image_meta: Any) -> None:
    # For most errors nova would try another host, and report only that.
    if cause := properties.unmet(image_meta, instance.flavor):
        raise exception.InstanceUnacceptable(
            instance_id=instance.uuid, reason=cause
        )

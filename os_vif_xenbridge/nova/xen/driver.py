# SPDX-License-Identifier: Apache-2.0
"""Nova's libvirt driver, running HVM guests through ``xen:///system``."""

from __future__ import annotations

from typing import Any, NoReturn

from nova import context as nova_context
from nova import exception, objects
from nova.compute import power_state
from oslo_log import log as logging

from os_vif_xenbridge.nova import hooks, reasons, startup
from os_vif_xenbridge.nova.xen import (
    domain,
    guards,
    host,
    memory,
    moves,
    obstacles,
    options,
    peers,
    properties,
    saving,
    snapshot,
    stored_image,
)
from os_vif_xenbridge.nova.xen import vif_driver as xen_vif_driver

LOG = logging.getLogger(__name__)

_CAPABILITIES = (
    "has_imagecache",
    "supports_attach_interface",
    "supports_evacuate",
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


class XenDriver(moves.Moves):
    """Runs as nova's ``virt_type = qemu``, and corrects what that assumes.

    Of the types that nova knows, it alone has ACPI, a disk driver's name and
    the wait for ``network-vif-plugged``, and no timer that Xen refuses.
    """

    def __init__(self, virtapi: Any, read_only: bool = False) -> None:
        with startup.exit_on_error():
            options.adapt()
            host.require_xen()
            host.require_script()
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
        self.vif_driver = xen_vif_driver.XenVIFDriver(
            self._host, wires_new_nics=True
        )

    def init_host(self, host: str) -> None:
        with startup.exit_on_error():
            guards.install(hooks.manager_of(self.virtapi))
        super().init_host(host)
        for instance in objects.InstanceList.get_by_host(
            nova_context.get_admin_context(), host
        ):
            snapshot.unpause_if_interrupted(self._host, instance)
            peers.tell_scheduler(instance)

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
        # Catalogues set hypervisor_type=qemu on images that run on any HVM.
        return [
            (architecture, hypervisor, "hvm")
            for hypervisor in ("xen", "qemu")
            for architecture in ("i686", "x86_64")
        ]

    def _has_numa_support(self) -> bool:
        return False

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, *args: Any, **kwargs: Any
    ) -> None:
        super().update_provider_tree(provider_tree, nodename, *args, **kwargs)
        inventory = provider_tree.data(nodename).inventory
        inventory["MEMORY_MB"] = memory.inventory(
            inventory["MEMORY_MB"], self._host
        )
        provider_tree.update_inventory(nodename, inventory)

    # A guest's definition.

    def _get_guest_config(
        self,
        instance: Any,
        network_info: Any,
        image_meta: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        # Each operation has refused by now, unless nova has gained a new one.
        if cause := properties.unmet(image_meta, instance.flavor):
            raise exception.InvalidInput(reason=cause)
        guest = super()._get_guest_config(
            instance,
            network_info,
            properties.for_nova(image_meta),
            *args,
            **kwargs,
        )
        domain.adapt(guest, self._get_console_log_path(instance))
        return guest

    def default_root_device_name(
        self, instance: Any, image_meta: Any, root_bdm: Any
    ) -> Any:
        return super().default_root_device_name(
            instance, properties.for_nova(image_meta), root_bdm
        )

    def rescue(
        self,
        context: Any,
        instance: Any,
        network_info: Any,
        image_meta: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        # With hw_rescue_bus nova would put the rescue disk last.
        image_meta = properties.for_nova(image_meta)
        super().rescue(
            context, instance, network_info, image_meta, *args, **kwargs
        )

    def _can_set_admin_password(self, image_meta: Any) -> NoReturn:
        raise exception.SetAdminPasswdNotSupported()

    def _undefine_domain(
        self, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._host.undefine(instance)

    def _register_undefined_instance_details(self, *args: Any) -> None:
        """Record no defaults.

        Nova would note virtio as the image's choice, and pass that on to
        its snapshots. What Xen gives a guest does not vary.
        """

    # A guest's power.

    def get_info(self, instance: Any, use_cache: bool = True) -> Any:
        """Return the guest's state, after any reboot of its own.

        Xen destroys its domain and makes another. libvirt calls it shut off
        meanwhile, and nova stops an ACTIVE instance that is.
        """
        info = super().get_info(instance, use_cache)
        if info.state == power_state.SHUTDOWN:
            self._host.await_restart(instance)
            info = super().get_info(instance, use_cache)
        return info

    # A guest's NICs.

    def _detach_from_live_and_wait_for_event(
        self, dev: Any, guest: Any, instance_uuid: str, device_name: str
    ) -> None:
        saving.note_detach(guest, dev)
        # On Xen the call itself waits, and no event follows.
        self._detach_sync(
            dev, guest, instance_uuid, device_name, persistent=False, live=True
        )

    # Refusals. Each is the first call that nova makes for its operation, and
    # raises what nova answers by leaving the instance as it was. Operations
    # that have no such call are in guards.py.

    def prepare_for_spawn(self, instance: Any) -> None:
        _refuse_if(
            instance,
            obstacles.to_new_disks(
                instance, instance.image_meta, instance.get_bdms()
            ),
        )
        stored_image.drop_foreign_buses(instance)
        super().prepare_for_spawn(instance)

    def spawn(
        self,
        context: Any,
        instance: Any,
        image_meta: Any,
        *args: Any,
        network_info: Any = None,
        **kwargs: Any,
    ) -> None:
        # Only now has neutron bound the ports. No disk is made yet.
        xen_vif_driver.require_bridged(instance, network_info)
        stored_image.drop_foreign_buses(instance)
        if others := properties.substitutes(image_meta, instance.flavor):
            LOG.info("On Xen the guest gets %s", others, instance=instance)
        super().spawn(
            context,
            instance,
            properties.for_nova(image_meta),
            *args,
            network_info=network_info,
            **kwargs,
        )
        peers.tell_scheduler(instance)

    def prepare_restart(self, instance: Any, network_info: Any) -> None:
        """Raise unless nova can define the guest again once it has gone."""
        stored_image.drop_foreign_buses(instance)
        stored_image.drop_unmet(instance, self._host.definition(instance))
        _refuse_if(
            instance,
            obstacles.to_restart(instance, instance.image_meta, network_info),
        )

    def _hard_reboot(
        self,
        context: Any,
        instance: Any,
        network_info: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        # Nova also calls this for a start, and if a soft reboot fails.
        self.prepare_restart(instance, network_info)
        super()._hard_reboot(context, instance, network_info, *args, **kwargs)


def _refuse_if(instance: Any, cause: str) -> None:
    if cause:
        reasons.record(instance, cause)
        # After most other errors, the fault would say only that no host is
        # left. other_hosts.py has already looked for one.
        raise exception.InstanceUnacceptable(
            instance_id=instance.uuid, reason=cause
        )

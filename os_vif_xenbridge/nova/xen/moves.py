# SPDX-License-Identifier: Apache-2.0
"""The Xen driver's side of resize, migration, suspend and snapshots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from nova import exception, objects
from nova.compute import power_state, vm_states
from oslo_config import cfg

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.nova import libvirt, reasons
from os_vif_xenbridge.nova.xen import (
    live_migration,
    peers,
    properties,
    saving,
    snapshot,
)

# It may be restarting, which is one cause of a failed migration.
_SECONDS_FOR_LIBVIRT = 30.0


class Moves(libvirt.LibvirtDriver):
    """Each refusal raises what makes nova leave the instance as it was."""

    # Resize and cold migration. guards.py has the destination's check.

    def migrate_disk_and_power_off(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        move = objects.Migration.get_by_id(
            context.elevated(), instance.migration_context.migration_id
        )
        if cause := peers.obstacle(context, move.dest_compute, move.dest_node):
            reasons.record(instance, cause)
            raise exception.InstanceFaultRollback(
                exception.ResizeError(reason=cause)
            )
        return super().migrate_disk_and_power_off(
            context, instance, *args, **kwargs
        )

    def finish_migration(
        self,
        context: Any,
        migration: Any,
        instance: Any,
        disk_info: str,
        network_info: Any,
        image_meta: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().finish_migration(
            context,
            migration,
            instance,
            disk_info,
            network_info,
            properties.for_nova(image_meta),
            *args,
            **kwargs,
        )

    # Live migration. Nova's conductor refuses another hypervisor itself.

    def check_can_live_migrate_destination(
        self,
        context: Any,
        instance: Any,
        source: Any,
        destination: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not cfg.CONF.workarounds.skip_cpu_compare_on_dest:
            _refuse_live_migration_if(
                instance,
                live_migration.cpu_obstacle(
                    source["cpu_info"], destination["cpu_info"]
                ),
            )
        return super().check_can_live_migrate_destination(
            context, instance, source, destination, *args, **kwargs
        )

    def check_can_live_migrate_source(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        guest = self._host.get_guest(instance)
        _refuse_live_migration_if(instance, saving.obstacle(self._host, guest))
        data = super().check_can_live_migrate_source(
            context, instance, *args, **kwargs
        )
        if not data.is_shared_instance_path:
            _refuse_live_migration_if(
                instance, live_migration.NO_SHARED_STORAGE
            )
        return data

    def _live_migration(
        self,
        context: Any,
        instance: Any,
        dest: str,
        post_method: Callable[..., None],
        recover_method: Callable[..., None],
        block_migration: bool,
        migrate_data: Any,
    ) -> None:
        address = None
        if "target_connect_addr" in migrate_data:
            address = migrate_data.target_connect_addr
        uri = self._live_migration_uri(address or dest)
        uri = f"xen{uri.removeprefix('qemu').removeprefix('xen')}"
        try:
            live_migration.move(
                self._host, instance, uri, address, migrate_data
            )
        except Exception as error:
            # Libvirt undefines the source only once the destination has it.
            if guest := self._guest_left_here(instance):
                self._note_failure(instance, guest, error)
                # Raising would put an instance that runs well in ERROR.
                recover_method(context, instance, dest, migrate_data)
                return
        post_method(context, instance, dest, block_migration, migrate_data)

    def _guest_left_here(self, instance: Any) -> Any:
        """Return None if it is gone. Raise if libvirt does not say.

        Nova then sets the instance to ERROR, and touches neither host. Its
        own ``instance_exists`` would take libvirt's failure for "gone".
        """
        for _ in Deadline.after(_SECONDS_FOR_LIBVIRT).polling(1):
            try:
                return self._host.get_guest(instance)
            except exception.InstanceNotFound:
                return None
            except exception.NovaException as error:
                failure = error
        reasons.record(instance, live_migration.UNKNOWN_END)
        raise failure

    def _note_failure(
        self, instance: Any, guest: Any, error: Exception
    ) -> None:
        reason = "The live migration failed"
        reasons.record(instance, reason, f"{reason}: {error}")
        if live_migration.is_stuck(guest):
            reasons.record(instance, live_migration.NOT_RESUMED)
            instance.vm_state = vm_states.ERROR
            instance.save()

    def post_live_migration_at_destination(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._host.unpause(instance)
        super().post_live_migration_at_destination(
            context, instance, *args, **kwargs
        )

    def live_migration_abort(self, instance: Any) -> NoReturn:
        # Until the copy begins, nova aborts without asking the driver.
        reasons.record(instance, live_migration.NO_CONTROL)
        raise exception.Invalid(live_migration.NO_CONTROL)

    live_migration_force_complete = live_migration_abort

    # Suspend and snapshots.

    def suspend(self, context: Any, instance: Any) -> None:
        guest = self._host.get_guest(instance)
        if cause := saving.obstacle(self._host, guest):
            reasons.record(instance, cause)
            raise exception.InstanceFaultRollback(exception.Invalid(cause))
        super().suspend(context, instance)

    def snapshot(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        if (
            instance.image_meta.properties.get("os_require_quiesce")
            and self.get_info(instance).state != power_state.SHUTDOWN
        ):
            cause = (
                "Xen cannot quiesce a guest, as os_require_quiesce demands: "
                "stop the instance first"
            )
            reasons.record(instance, cause)
            raise exception.Invalid(cause)
        super().snapshot(context, instance, *args, **kwargs)

    def _live_snapshot(
        self,
        context: Any,
        instance: Any,
        guest: Any,
        disk_path: str,
        out_path: str,
        source_format: str,
        image_format: str,
        image_meta: Any,
    ) -> None:
        snapshot.extract(
            self._host, guest, disk_path, source_format, out_path, image_format
        )


def _refuse_live_migration_if(instance: Any, cause: str) -> None:
    if cause:
        reasons.record(instance, cause)
        raise exception.MigrationPreCheckError(reason=cause)

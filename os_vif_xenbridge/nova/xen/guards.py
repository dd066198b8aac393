# SPDX-License-Identifier: Apache-2.0
"""Protect an instance where no method of a driver can.

Nova's compute manager stops a guest before it names the rescue image, drops
the allocation whenever a driver fails a rebuild, and never asks the
destination of a resize.
"""

from __future__ import annotations

import time
from typing import Any

from nova import exception, objects
from nova.compute import instance_actions, power_state, task_states, vm_states
from oslo_log import log as logging

from os_vif_xenbridge.nova import reasons
from os_vif_xenbridge.nova.guards import Proceed, wrap
from os_vif_xenbridge.nova.xen import (
    obstacles,
    other_hosts,
    peers,
    stored_image,
)

LOG = logging.getLogger(__name__)

_GRACE = 10.0
_POLL = 0.5


def install(manager: Any) -> None:
    wrap(manager, "_build_and_run_instance", _boot, "block_device_mapping")
    wrap(
        manager,
        "_do_build_and_run_instance",
        other_hosts.boot,
        other_hosts.READS,
    )
    wrap(
        manager,
        "_do_rebuild_instance_with_claim",
        _evacuate,
        "evacuate instance",
    )
    wrap(manager, "_get_rescue_image", _rescue, "instance")
    wrap(manager, "_live_migration_cleanup_flags", _clean_up_other_host)
    wrap(
        manager,
        "_query_driver_power_state_and_sync",
        _sync_power,
        "db_instance",
    )
    wrap(manager, "_reboot_instance", _reboot, "context instance reboot_type")
    wrap(manager, "_unshelve_instance", _unshelve, "context image instance")
    wrap(
        manager,
        "rebuild_instance",
        _rebuild,
        "context instance orig_image_ref orig_sys_metadata "
        "preserve_ephemeral recreate",
    )
    wrap(
        manager,
        "reserve_block_device_name",
        _attach_volume,
        "context instance",
    )
    wrap(manager.rt, "resize_claim", _move_here, "flavor instance")


def _boot(manager: Any, call: Any, proceed: Proceed) -> Any:
    """Keep the user's volumes if the build is aborted.

    Nova would delete those with delete_on_termination, although they hold data
    and this server never ran on them.
    """
    try:
        return proceed()
    except (
        exception.InstanceNotFound,
        exception.RescheduledException,
        exception.UnexpectedDeletingTaskStateError,
    ):
        # Another host may yet run it, or its owner has deleted it.
        raise
    except Exception:
        _keep_volumes(call.block_device_mapping or ())
        raise


def _keep_volumes(mappings: Any) -> None:
    kept = [
        disk
        for disk in mappings
        if disk.source_type == "volume" and disk.delete_on_termination
    ]
    # Nova acts on these objects, even if the database cannot be reached.
    for disk in kept:
        disk.delete_on_termination = False
    # Otherwise deleting the failed server would delete the volumes.
    for disk in kept:
        disk.save()


def _attach_volume(manager: Any, call: Any, proceed: Proceed) -> Any:
    """Refuse. From microversion 2.101, the API does not wait for that."""
    # Nova would begin the action only after this call.
    objects.InstanceAction.action_start(
        call.context,
        call.instance.uuid,
        instance_actions.ATTACH_VOLUME,
        want_result=False,
    )
    reasons.record(call.instance, obstacles.NO_VOLUMES)
    raise exception.InvalidVolume(reason=obstacles.NO_VOLUMES)


def _rebuild(manager: Any, call: Any, proceed: Proceed) -> Any:
    """Refuse a rebuild without raising: nova would drop the allocation."""
    instance = call.instance
    if call.recreate or not (cause := _obstacle_to_rebuild(call)):
        return proceed()
    reasons.record(instance, cause)
    stored_image.restore(instance, call.orig_image_ref, call.orig_sys_metadata)
    stored_image.restore_for_scheduler(call.context, instance)
    # No instance on this host had any before.
    instance.trusted_certs = None
    instance.task_state = None
    instance.save(expected_task_state=task_states.REBUILDING)
    return None


def _obstacle_to_rebuild(call: Any) -> str:
    instance = call.instance
    # Nova would refuse these two itself, and drop the allocation.
    if instance.trusted_certs:
        return "The Xen driver does not support trusted image certificates"
    if call.preserve_ephemeral:
        return "The Xen driver cannot preserve ephemeral disks"
    return obstacles.to_new_disks(
        instance, instance.image_meta, instance.get_bdms()
    ) or obstacles.to_ports(instance.get_network_info())


def _evacuate(manager: Any, call: Any, proceed: Proceed) -> Any:
    """Refuse an evacuation without putting the instance in ERROR."""
    instance = call.instance
    if not call.evacuate or not (cause := _obstacle_to_arrival(instance)):
        return proceed()
    reasons.record(instance, cause)
    _forget_this_zone(instance)
    raise exception.InstanceFaultRollback(
        exception.InstanceEvacuateNotSupported(cause)
    )


def _obstacle_to_arrival(instance: Any) -> str:
    return peers.obstacle(
        instance.obj_context, instance.host, instance.node
    ) or obstacles.to_new_disks(
        instance, instance.image_meta, instance.get_bdms()
    )


def _clean_up_other_host(manager: Any, call: Any, proceed: Proceed) -> Any:
    """After a live migration, clean up the host that lacks the guest.

    On shared storage nova would leave a failed migration's ports and paused
    domain on the destination.
    """
    _, destroys_disks = proceed()
    return True, destroys_disks


def _rescue(manager: Any, call: Any, proceed: Proceed) -> Any:
    instance, image_meta = call.instance, proceed()
    ports = instance.get_network_info()
    if cause := obstacles.to_restart(instance, image_meta, ports):
        reasons.record(instance, cause)
        raise exception.InstanceNotRescuable(
            instance_id=instance.uuid, reason=cause
        )
    return image_meta


def _reboot(manager: Any, call: Any, proceed: Proceed) -> Any:
    """Refuse a hard reboot without putting the instance in ERROR."""
    if call.reboot_type == "HARD":
        instance = call.instance
        ports = manager.network_api.get_instance_nw_info(
            call.context.elevated(), instance
        )
        manager.driver.prepare_restart(instance, ports)
    return proceed()


def _sync_power(manager: Any, call: Any, proceed: Proceed) -> Any:
    """Give a guest that seems off some time to finish its own reboot.

    The driver's get_info waits for libvirt too, but by a side effect that
    libvirt does not promise.
    """
    instance = call.db_instance
    deadline = time.monotonic() + _GRACE
    while (
        (instance.vm_state, instance.task_state) == (vm_states.ACTIVE, None)
        and manager._get_power_state(instance) == power_state.SHUTDOWN
        and time.monotonic() < deadline
    ):
        time.sleep(_POLL)
    return proceed()


def _unshelve(manager: Any, call: Any, proceed: Proceed) -> Any:
    instance = call.instance
    if cause := _obstacle_to_unshelve(call):
        reasons.record(instance, cause)
        manager.reportclient.delete_allocation_for_instance(
            call.context, instance.uuid, force=True
        )
        _forget_this_zone(instance)
        raise exception.InstanceUnacceptable(
            instance_id=instance.uuid, reason=cause
        )
    # Nova clears these for the spawn, and puts them back only on success.
    kept = {key: instance[key] for key in ("auto_disk_config", "key_data")}
    try:
        return proceed()
    except BaseException:  # Eventlet's Timeout is no Exception.
        instance.update(kept)
        # With a host, the guest did start, and its snapshot may be gone.
        if instance.host is None:
            _undo_unshelve(manager, call.context, instance)
        raise


def _obstacle_to_unshelve(call: Any) -> str:
    # A port's type is not known until nova has bound it to this host.
    instance = call.instance
    image_meta = instance.image_meta
    if call.image:
        image_meta = objects.ImageMeta.from_dict(call.image)
    return obstacles.to_new_disks(instance, image_meta, instance.get_bdms())


def _undo_unshelve(manager: Any, context: Any, instance: Any) -> None:
    """Remove the disks and unbind the ports, which nova does not do."""
    ports = instance.get_network_info()
    try:
        manager.driver.destroy(context, instance, ports)
        manager.network_api.unbind_ports(
            context, [vif["id"] for vif in ports], detach=False
        )
    except Exception as error:
        # The first error is the one that the action log must show.
        LOG.warning("Cannot undo an unshelve: %s", error, instance=instance)


def _move_here(tracker: Any, call: Any, proceed: Proceed) -> Any:
    """Refuse a resize to this host, before the guest is stopped."""
    resized = call.instance.obj_clone()
    resized.flavor = call.flavor
    if cause := _obstacle_to_arrival(resized):
        reasons.record(call.instance, cause)
        raise exception.InstanceFaultRollback(
            exception.ResizeError(reason=cause)
        )
    return proceed()


def _forget_this_zone(instance: Any) -> None:
    """Drop the zone that the conductor set, so that nova does not save it."""
    instance.obj_reset_changes(["availability_zone"])

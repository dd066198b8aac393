# SPDX-License-Identifier: Apache-2.0
"""Send a boot that Xen cannot do to a host with another hypervisor.

Nova's own retry knows two further hosts, and both may run Xen too.
"""

from __future__ import annotations

from typing import Any

from nova import exception, objects
from nova.compute import build_results
from oslo_log import log as logging

from os_vif_xenbridge.nova.guards import Proceed
from os_vif_xenbridge.nova.xen import obstacles, peers

LOG = logging.getLogger(__name__)

_OF_A_BUILD = (
    "image filter_properties admin_password injected_files "
    "requested_networks security_groups block_device_mapping"
)
READS = f"context instance request_spec host_list {_OF_A_BUILD}"


def boot(manager: Any, call: Any, proceed: Proceed) -> Any:
    """With no such host, the driver refuses, and the fault has the cause."""
    instance = call.instance
    # Without "retry", the user has named this host, or retries are off.
    if not call.filter_properties.get("retry"):
        return proceed()
    try:
        cause = _obstacle(manager, call)
        hosts = _hosts_without_xen(manager, call) if cause else []
    except Exception as error:
        LOG.warning("No other host can boot it: %s", error, instance=instance)
        return proceed()
    if not hosts:
        return proceed()
    LOG.info("Leaving the boot to another host: %s", cause, instance=instance)
    _release(manager, call)
    manager.compute_task_api.build_instances(
        call.context,
        [instance],
        *(getattr(call, name) for name in _OF_A_BUILD.split()),
        request_spec=call.request_spec,
        host_lists=[hosts],
    )
    # The scheduler avoids a host after any other kind of failed build.
    return build_results.RESCHEDULED_BY_POLICY


def _obstacle(manager: Any, call: Any) -> str:
    instance, disks = call.instance, call.block_device_mapping or ()
    try:
        manager._check_device_tagging(call.requested_networks, disks)
        manager._check_trusted_certs(instance)
    except exception.BuildAbortException as error:
        return str(error)
    return obstacles.to_new_disks(instance, instance.image_meta, disks)


def _hosts_without_xen(manager: Any, call: Any) -> list[Any]:
    """Return the scheduler's choices in this cell."""
    nodes = objects.ComputeNodeList.get_all(call.context.elevated())
    with_xen = {node.host for node in nodes if peers.has_xen(node)}
    others = {node.host for node in nodes} - with_xen
    chosen = [c for c in call.host_list or () if c.service_host in others]
    if others and not chosen:
        spec = call.request_spec.obj_clone()
        spec.ignore_hosts, spec.num_instances = sorted(with_xen), 1
        # With an allocation, the scheduler would take this for a move.
        _release(manager, call)
        (chosen,) = manager.query_client.select_destinations(
            call.context,
            spec,
            [call.instance.uuid],
            return_objects=True,
            return_alternates=True,
        )
    return [choice for choice in chosen if choice.service_host in others]


def _release(manager: Any, call: Any) -> None:
    manager.reportclient.delete_allocation_for_instance(
        call.context, call.instance.uuid, force=True
    )

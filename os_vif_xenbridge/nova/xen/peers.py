# SPDX-License-Identifier: Apache-2.0
"""Keep an instance among Xen hosts.

Its disks' names and its drivers are those of one hypervisor.
"""

from __future__ import annotations

from typing import Any

from nova import exception, objects
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

_XEN = "xen"


def has_xen(node: Any) -> bool:
    return bool(node.hypervisor_type.lower() == _XEN)


def obstacle(context: Any, host: str, node: str) -> str:
    """Return why no instance can move to or from that host, or ""."""
    try:
        other = objects.ComputeNode.get_by_host_and_nodename(
            context.elevated(), host, node
        )
    except exception.ComputeHostNotFound:
        # An operator may delete a dead host before evacuating it.
        return ""
    if has_xen(other):
        return ""
    return "An instance cannot move between Xen and another hypervisor"


def tell_scheduler(instance: Any) -> None:
    """Have the scheduler's ImagePropertiesFilter offer only Xen hosts.

    Nothing else can stop an evacuation to KVM: this host is dead by then.
    """
    try:
        spec = objects.RequestSpec.get_by_instance_uuid(
            instance.obj_context, instance.uuid
        )
        if spec.image.properties.get("img_hv_type") != _XEN:
            spec.image.properties.img_hv_type = _XEN
            spec.save()
    except Exception as error:
        # A cell's conductor may have no access to the API's database.
        LOG.warning(
            "Cannot tell the scheduler that the instance needs Xen: %s",
            error,
            instance=instance,
        )

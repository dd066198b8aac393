# SPDX-License-Identifier: Apache-2.0
"""Tell an instance's owner why something was refused, or failed.

Nova shows a fault only while the instance is in ERROR, and by default shows
an event's details only to administrators. The owner always sees an event's
name, so that is where the reason goes.
"""

from __future__ import annotations

from typing import Any

from nova import objects, utils
from oslo_config import cfg
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

_MAX_NAME_LENGTH = 255


def record(instance: Any, reason: str, details: str = "") -> None:
    """Add a failed event to the running action, if there is one.

    :param reason: for the owner, so it must not describe this host.
    :param details: for administrators.
    """
    LOG.warning("%s", details or reason, instance=instance)
    name = utils.safe_truncate(f"xenbridge: {reason}", _MAX_NAME_LENGTH)
    try:
        if _action_lacks(instance, name):
            _add_failed_event(instance, name, details or reason)
    except Exception as error:
        # The caller's own error is the one that nova must see.
        LOG.warning(
            "Cannot write to the action log: %s", error, instance=instance
        )


def _action_lacks(instance: Any, name: str) -> bool:
    """Return True if an action is running, and has no such event.

    Nova would never finish a second host's event of the same name.
    """
    context = instance.obj_context
    action = objects.InstanceAction.get_by_request_id(
        context, instance.uuid, context.request_id
    )
    if action is None:
        return False
    events = objects.InstanceActionEventList.get_by_action(context, action.id)
    return all(event.event != name for event in events)


def _add_failed_event(instance: Any, name: str, details: str) -> None:
    which = instance.obj_context, instance.uuid, name
    event = objects.InstanceActionEvent
    event.event_start(*which, want_result=False, host=cfg.CONF.host)
    # Nova takes an event with no traceback at all for a success.
    event.event_finish_with_failure(
        *which, exc_val=details, exc_tb="", want_result=False
    )

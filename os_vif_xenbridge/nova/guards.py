# SPDX-License-Identifier: Apache-2.0
"""Guards around methods of the compute manager that loaded the driver.

They do what no method of a driver can. No class of nova's is changed.
"""

from __future__ import annotations

from collections.abc import Callable
import functools
import types
from typing import Any

from nova.network import neutron
from oslo_log import log as logging

from os_vif_xenbridge.nova import hooks

LOG = logging.getLogger(__name__)

Proceed = Callable[[], Any]
_Guard = Callable[[Any, Any, Proceed], Any]


def install(manager: Any) -> None:
    wrap(
        manager,
        "_rollback_live_migration",
        _roll_back,
        "context instance dest",
    )
    wrap(
        manager,
        "post_live_migration_at_destination",
        _refresh_ports,
        "context instance",
    )


def wrap(owner: Any, name: str, guard: _Guard, reads: str = "") -> None:
    """Replace a method with `guard(owner, arguments, method)`.

    :param reads: the arguments that the guard needs. Raise if one is gone.
    """
    signature = hooks.signature(owner, name, reads)
    method = getattr(type(owner), name)

    @functools.wraps(method)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        proceed = functools.partial(method, *args, **kwargs)
        return guard(owner, types.SimpleNamespace(**call.arguments), proceed)

    # A graceful shutdown waits only for RPC calls to bound methods.
    setattr(owner, name, types.MethodType(guarded, owner))


def _roll_back(manager: Any, call: Any, proceed: Proceed) -> Any:
    """Delete the destination's bindings before the ports are refreshed.

    Nova leaves that to the destination, which may be late or dead.
    """
    try:
        manager.network_api.setup_networks_on_host(
            call.context, call.instance, host=call.dest, teardown=True
        )
    except Exception as error:
        # Raising would skip nova's own rollback.
        LOG.warning("Cannot delete the bindings on %s: %s", call.dest, error)
    return _refresh_ports(manager, call, proceed)


def _refresh_ports(manager: Any, call: Any, proceed: Proceed) -> Any:
    """After a live migration, have neutron's agent look at the ports again.

    The OVS agent skips a port that has an inactive binding, and is not told
    when nova deletes that. The port would stay DOWN.
    """
    result = proceed()
    client = neutron.get_client(call.context, admin=True)
    for vif in call.instance.get_network_info():
        try:
            client.update_port(vif["id"], {"port": {}})
        except Exception as error:
            # Raising would put an instance that runs well in ERROR.
            LOG.warning("Cannot refresh port %s: %s", vif["id"], error)
    return result

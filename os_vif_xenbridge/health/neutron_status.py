# SPDX-License-Identifier: Apache-2.0
"""Does neutron answer, and what may these credentials do?"""

from __future__ import annotations

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.outcomes import FAILED
from os_vif_xenbridge.neutron.access import Access


def status(access: Access, has_nova: bool) -> tuple[str, str]:
    """Return a state, and its detail."""
    if not access.has_credentials():
        # Nova binds its own ports.
        state = "unused" if has_nova else "warning"
        return state, "there are no credentials: run 'xenbridge credential'"
    try:
        neutron = access.client()
        neutron.live_agents()
        neutron.shows_all_ports()
    except exceptions.XenbridgeError as error:
        return FAILED, str(error)
    may = "change ports" if neutron.may_write else "only watch"
    return "ok", f"this host is {neutron.host}, and may {may}"

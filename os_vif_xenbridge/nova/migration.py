# SPDX-License-Identifier: Apache-2.0
"""How the two hosts of a live migration agree on a NIC's wiring.

The destination plugs the NIC, but the source writes its XML, and either may
run nova's own driver. So the destination offers an interim bridge in its
check, and the source answers in its check. The bridge is used only if both
did. The values travel in each VIF's ``meta``, which nova passes through the
migration but does not store. They are fixed, because hosts of different
releases must understand each other.
"""

from __future__ import annotations

import copy
from typing import Any

from nova import exception

_KEY = "xenbridge"
_OFFERED = "offered"
_AGREED = "agreed"
_NOT_OFFERED = "not-offered"


def offer(instance: Any, data: Any) -> None:
    for migrating in _vifs(instance, data):
        _say(migrating, _OFFERED)


def answer(instance: Any, data: Any) -> None:
    for migrating in _vifs(instance, data):
        is_offered = migrating.source_vif.get_meta(_KEY) == _OFFERED
        _say(migrating, _AGREED if is_offered else _NOT_OFFERED)


def agreement(vif: Any) -> bool | None:
    """Return True if a VIF arrives on an interim bridge; None if it stays."""
    word = vif.get_meta(_KEY)
    return None if word is None else bool(word == _AGREED)


def _vifs(instance: Any, data: Any) -> list[Any]:
    if "vifs" in data:
        return list(data.vifs)
    if instance.get_network_info():
        # Nova would copy the XML unchanged, whatever the destination plugs.
        raise exception.MigrationPreCheckError(
            reason="the xenbridge driver needs neutron's binding-extended "
            "API to migrate a running guest"
        )
    return []


def _say(migrating: Any, word: str) -> None:
    # The original belongs to the instance's cache, which nova does store.
    vif = copy.deepcopy(migrating.source_vif)
    vif["meta"][_KEY] = word
    migrating.source_vif = vif

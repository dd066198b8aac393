# SPDX-License-Identifier: Apache-2.0
"""What is wrong in a pool, beyond each member's own findings. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from os_vif_xenbridge.health.check import ERROR, Finding
from os_vif_xenbridge.model import differences
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.pool import records
from os_vif_xenbridge.pool.config import Config
from os_vif_xenbridge.pool.records import VIF, Records


def of_pool(
    config: Config,
    pool: Records,
    unreachable: Mapping[str, object],
    closed: Mapping[VIF, str],
) -> list[Finding]:
    """:param unreachable: the cause for each such member, by its name."""
    found = [
        *(unreachable_member(*each) for each in unreachable.items()),
        *new_members(config, pool),
        *(closed_nic(*each) for each in closed.items()),
        *(unfiltered_nic(vif) for vif in unfiltered_vifs(pool)),
    ]
    return [Finding(None, each, ERROR) for each in found]


def unreachable_member(name: str, cause: object) -> Difference:
    return Difference(
        Code.MEMBER_UNKNOWN,
        f"member {name}",
        "within reach",
        f"not ({cause})",
        "start it, or if it has left the pool, run 'xenbridge pool setup'",
    )


def new_members(config: Config, pool: Records) -> Iterator[Difference]:
    known = {each.uuid for each in config.members}
    for host in pool.table("host").values():
        if host["uuid"] not in known:
            yield Difference(
                Code.MEMBER_UNKNOWN,
                f"member {host['name_label']!r}",
                "set up",
                "not",
                f"run 'xenbridge pool setup {host['address']}'",
            )


def closed_nic(vif: VIF, cause: str) -> Difference:
    subject = f"NIC {vif.device} of {vif.vm}"
    return Difference(Code.NIC_CLOSED, subject, "connected", "closed", cause)


def unfiltered_nic(vif: VIF) -> Difference:
    return differences.unfiltered(vif.device, vif.vm, vif.key.bridge)


def unfiltered_vifs(pool: Records) -> list[VIF]:
    """Return those on an ordinary network that surely should not be.

    A VM may have such a NIC on purpose, beside one that is filtered.
    """
    vifs = pool.all_vifs()
    ordinary = [v for v in vifs if not v.key.bridge.startswith(("xbn", "xbr"))]
    filtered = {vif.vm.uuid for vif in vifs if records.is_waiting(vif.key)}
    return [
        vif
        for vif in ordinary
        if vif.mark or (vif.vm.groups and vif.vm.uuid not in filtered)
    ]

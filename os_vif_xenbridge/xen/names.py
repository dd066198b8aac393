# SPDX-License-Identifier: Apache-2.0
"""The names that Xen and xl give to devices and domains. No I/O."""

from __future__ import annotations

import re

_DEVICE = re.compile(r"(?:vif|tap)(\d+\.\d+)(?:-emu)?")
_MIGRATION_SUFFIX = re.compile(r"--(incoming|migratedaway)$")
_STUB_DOMAIN_SUFFIX = "-dm"
_RENAME_RESTART_SUFFIX = re.compile(r"-\d{8}T\d{4}Z$")


def nic_id(device: str) -> str | None:
    """Return ``<domid>.<n>`` for a device that Xen named, or else None."""
    match = _DEVICE.fullmatch(device)
    return match[1] if match else None


def nic_key(device: str) -> str:
    """Return a key that is the same for both devices of a NIC."""
    return nic_id(device) or device.removesuffix("-emu")


def without_migration_suffix(domain: str) -> str:
    return _MIGRATION_SUFFIX.sub("", domain)


def is_incoming(domain: str) -> bool:
    return domain.endswith("--incoming")


def has_left(domain: str) -> bool:
    return domain.endswith("--migratedaway")


def guest_name(domain: str) -> str:
    """Remove the suffixes that xl adds for a migration or a stub domain."""
    return without_migration_suffix(domain.removesuffix(_STUB_DOMAIN_SUFFIX))


def may_be_stub_domain(domain: str) -> bool:
    return domain.endswith(_STUB_DOMAIN_SUFFIX)


def may_be_preserved(domain: str) -> bool:
    # With rename-restart, xl adds the time to the dead domain's name.
    return bool(_RENAME_RESTART_SUFFIX.search(domain))

# SPDX-License-Identifier: Apache-2.0
"""The least that each job needs of neutron's policy and of access rules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

ROLE = "service"

WATCH = (
    "GET agents",
    "GET networks",
    "GET ports",
    "GET ports/*",
    "GET ports/*/bindings",
    "GET security-groups",
    "GET segments",
    "GET subnets",
)
HOST = (
    *WATCH,
    "POST ports",
    "PUT ports/*",
    "DELETE ports/*",
    "POST ports/*/bindings",
    "PUT ports/*/bindings/*/activate",
    "DELETE ports/*/bindings/*",
)
POOL = (*HOST, "PUT networks/*/tags/*", "DELETE agents/*")

_ADMIN = "rule:admin_only"
_OR_OWNER = " or (role:{} and project_id:%(project_id)s)"
_DEFAULT_POLICY = {
    "get_agent": _ADMIN,
    "get_network:provider:physical_network": _ADMIN,
    "get_security_group": _ADMIN
    + _OR_OWNER.format("reader")
    + " or rule:shared_security_group",
    "get_segment": _ADMIN,
    "get_subnet:segment_id": _ADMIN,
}
_DEFAULT_POLICY_OF_A_POOL = {
    "delete_agent": _ADMIN,
    "get_network:provider:network_type": _ADMIN,
    "get_network:provider:segmentation_id": _ADMIN,
    "get_network:segments": _ADMIN,
    "get_network:tags": _ADMIN
    + _OR_OWNER.format("reader")
    + " or rule:shared or rule:external or rule:context_is_advsvc",
    "update_network:tags": _ADMIN + _OR_OWNER.format("member"),
}


def policy(is_pool: bool) -> str:
    """Return neutron's defaults with the role added, as YAML."""
    rules = _DEFAULT_POLICY | (_DEFAULT_POLICY_OF_A_POOL if is_pool else {})
    return "".join(
        f'"{name}": "{rule} or role:{ROLE}"\n' for name, rule in rules.items()
    )


def access_rules(
    requests: Iterable[str], prefix: str = ""
) -> list[dict[str, str]]:
    """:param prefix: of neutron's URL. A proxy may or may not remove it."""
    return [
        {"service": "network", "method": method, "path": f"{top}/v2.0/{path}"}
        for method, path in map(str.split, requests)
        for top in sorted({"", prefix})
    ]


def allow_writes(token: Any) -> bool:
    """Return False if a keystone token is good only for watching."""
    roles = {name.lower() for name in token.role_names}
    try:
        rules = token.application_credential_access_rules
    except (AttributeError, KeyError):
        rules = None
    return bool(roles & {"admin", ROLE}) and (
        not rules or any(rule["method"] == "PUT" for rule in rules)
    )

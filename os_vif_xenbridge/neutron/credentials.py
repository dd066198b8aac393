# SPDX-License-Identifier: Apache-2.0
"""Which credentials to use. Openstacksdk finds and reads them."""

from __future__ import annotations

import os

FILE = "/etc/openstack/clouds.yaml"

_VARIABLES = "OS_AUTH_TYPE", "OS_AUTH_URL", "OS_CLIENT_CONFIG_FILE", "OS_CLOUD"


def may_exist() -> bool:
    """Return False if openstacksdk would find none. It is slow to import."""
    return any(map(os.getenv, _VARIABLES)) or any(
        os.access(file, os.R_OK) for file in files()
    )


def files() -> list[str]:
    home = os.path.expanduser("~/.config")
    own = os.getenv("XDG_CONFIG_HOME") or home
    shared = (os.getenv("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")[0]
    places = [f"{each}/openstack" for each in {own, home, shared, "/etc"}]
    return [
        f"{place}/clouds.{suffix}"
        for place in (os.curdir, *places)
        for suffix in ("yaml", "yml", "json")
    ]


def chosen_cloud(argument: str | None, option: str) -> str | None:
    return argument or os.getenv("OS_CLOUD") or option or None

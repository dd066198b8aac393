# SPDX-License-Identifier: Apache-2.0
"""Find neutron's credentials, as the ``openstack`` command does."""

from __future__ import annotations

import os
from typing import Any

# Like the options of the auth plugin, these override a named cloud.
_SETTINGS = ("region_name", "interface", "cacert", "cert", "key", "auth_type")
_OLD_NAMES = {"project_name": "tenant_name", "project_id": "tenant_id"}
_DEFAULT_FILES = (
    "/etc/openstack/clouds.yaml",
    "~/.config/openstack/clouds.yaml",
)


def may_exist() -> bool:
    """Check for credentials, without the slow import of openstacksdk."""
    return any(name.startswith("OS_") for name in os.environ) or any(
        os.path.exists(os.path.expanduser(path)) for path in _DEFAULT_FILES
    )


def chosen_cloud(argument: str | None, option: str) -> str | None:
    return argument or _variable("cloud") or option or None


def only_cloud() -> str | None:
    """Return the name of the cloud, if there is just one."""
    from openstack import config

    names = config.OpenStackConfig().get_cloud_names()
    return str(*names) if len(names) == 1 else None


def cloud_region(cloud: str | None, timeout: float) -> Any:
    """Return a cloud's settings, with the OS_* variables applied.

    Openstacksdk alone ignores the variables once a cloud is named.
    """
    from openstack import config

    class Loader(config.OpenStackConfig):
        def auth_config_hook(self, config: dict[str, Any]) -> dict[str, Any]:
            _override_auth(config)
            return config

    settings: dict[str, Any] = {n: v for n in _SETTINGS if (v := _variable(n))}
    return Loader().get_one(cloud, api_timeout=timeout, **settings)


def _override_auth(cloud: dict[str, Any]) -> None:
    from keystoneauth1 import loading

    auth, plugin = cloud["auth"], cloud.get("auth_type") or "password"
    for option in loading.get_plugin_loader(plugin).get_options():
        if value := _variable(option.name.replace("-", "_")):
            auth[option.dest] = value
    if (
        plugin in ("password", "v3password", "v3totp")
        and (
            _variable("identity_api_version")
            or str(cloud.get("identity_api_version"))
        )
        == "3"
    ):
        for owner in ("project", "user"):
            if not any(
                auth.get(f"{owner}_domain_{k}") for k in ("id", "name")
            ):
                domain = _variable("default_domain") or "default"
                auth[f"{owner}_domain_id"] = domain


def _variable(option: str) -> str | None:
    names = (option, _OLD_NAMES.get(option, option))
    return next(
        filter(None, (os.getenv(f"OS_{n.upper()}") for n in names)), None
    )

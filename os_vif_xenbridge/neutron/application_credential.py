# SPDX-License-Identifier: Apache-2.0
"""Make an application credential, and the clouds.yaml that uses it."""

from __future__ import annotations

from collections.abc import Sequence
import time
from typing import Any
from urllib import parse

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.neutron import connection, rights

CLOUD = "xenbridge"


def create(login: Any, host: str, requests: Sequence[str]) -> str:
    """Return the text of clouds.yaml.

    :param login: openstacksdk's connection, of a user with the role service.
    """
    import yaml

    with connection.asking("create an application credential"):
        token = connection.token_of(login)
        if token is None or rights.ROLE not in token.role_names:
            raise exceptions.UsageError(
                f"log in to keystone as a user with the role {rights.ROLE}"
            )
        endpoint = parse.urlsplit(login.network.get_endpoint())
        prefix = endpoint.path.rstrip("/").removesuffix("/v2.0")
        # A new one must not clash with the one that it will replace.
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        wanted = {
            "name": f"xenbridge-{host}-{now}",
            "roles": [{"name": rights.ROLE}],
            "access_rules": rights.access_rules(requests, prefix),
        }
        reply = login.session.post(
            f"{_v3(login)}/users/{token.user_id}/application_credentials",
            json={"application_credential": wanted},
        )
        made = reply.json()["application_credential"]
    return str(yaml.safe_dump({"clouds": {CLOUD: _cloud(login, made)}}))


def _cloud(login: Any, made: dict[str, str]) -> dict[str, object]:
    kept = "region_name", "interface", "cacert", "cert", "key"
    settings = login.config.config
    return {
        **{name: settings[name] for name in kept if settings.get(name)},
        "auth_type": "v3applicationcredential",
        "auth": {
            "auth_url": _v3(login),
            "application_credential_id": made["id"],
            "application_credential_secret": made["secret"],
        },
    }


def _v3(login: Any) -> str:
    url: str = login.session.auth.auth_url
    return url.rstrip("/").removesuffix("/v3") + "/v3"

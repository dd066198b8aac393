# SPDX-License-Identifier: Apache-2.0
"""Log in through openstacksdk, and turn its errors into ours."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import copy
import re
from typing import Any

from os_vif_xenbridge import exceptions

_REQUEST_ID = re.compile(r" \(Request-ID: [^)]*\)")


class TemporaryError(exceptions.UnavailableError):
    """Neutron or a proxy is busy or down. The request may have succeeded."""


class ForbiddenError(exceptions.UnavailableError):
    """Neutron's policy, or an access rule, does not allow the request."""


def connect(cloud: str | None, timeout: float) -> Any:
    """Return openstacksdk's connection, which finds the credentials."""
    # It is an extra, and takes a second to import.
    try:
        from keystoneauth1 import exceptions as keystone
        import openstack
        import yaml
    except ImportError as error:
        raise exceptions.UsageError(
            f"asking neutron needs os-vif-xenbridge[neutron]: {error}"
        ) from None
    with asking("connect"):
        try:
            # Some releases, and options of the cloud, would repeat a write
            # that has timed out.
            region = openstack.config.OpenStackConfig().get_one(
                cloud,
                api_timeout=timeout,
                connect_retries=0,
                network_connect_retries=0,
            )
            _log_in(region.get_session())
            return openstack.connection.Connection(config=region)
        except (
            openstack.exceptions.ConfigException,
            keystone.AuthPluginException,
            TypeError,  # The cloud has a key that its auth_type does not take.
        ) as error:
            raise exceptions.UsageError(
                f"no credentials for neutron ({error}): run 'xenbridge "
                "credential', or give --os-cloud, or set the OS_* variables"
            ) from None
        except (OSError, yaml.YAMLError) as error:
            # YAML's message quotes the line, which may hold a secret.
            cause = str(error)
            if mark := getattr(error, "problem_mark", None):
                cause = f"line {mark.line + 1} of {mark.name} is not YAML"
            raise exceptions.UsageError(
                f"cannot read neutron's credentials: {cause}"
            ) from None


def token_of(connection: Any) -> Any:
    """Return what keystone has said of the login, or None without keystone."""
    session = connection.session
    get_access = getattr(session.auth, "get_access", None)
    return get_access(session) if get_access else None


def body_of(reply: Any) -> dict[str, Any]:
    require_ok(reply)
    return dict(reply.json())


def require_ok(reply: Any) -> None:
    from openstack import exceptions as sdk

    sdk.raise_from_response(reply)


def _log_in(session: Any) -> None:
    """Log in through a session that has no credentials of its own.

    If keystone's list of versions answers 401, keystoneauth asks again with a
    token, and so waits for ever for the lock that its login holds.
    """
    from keystoneauth1 import exceptions as keystone

    anonymous = copy.copy(session)
    anonymous.auth = None
    try:
        session.auth.get_headers(anonymous)
    except keystone.MissingAuthPlugin:
        raise keystone.Unauthorized("auth_url refuses every request") from None


@contextlib.contextmanager
def asking(what: str) -> Iterator[None]:
    from keystoneauth1.exceptions import ClientException
    from openstack.exceptions import SDKException

    try:
        yield
    except (ClientException, SDKException) as error:
        # The request's id would make each repeat of a fault a new line.
        cause = _REQUEST_ID.sub("", " ".join(str(error).split()))
        if getattr(error, "status_code", None) == 401:
            # Keystone has accepted the login, or the error would be its own.
            raise ForbiddenError(
                f"neutron: cannot {what}: it refuses the token (401). If the "
                "credential has access rules, they must allow this, and "
                "neutron needs service_type = network in [keystone_authtoken]"
            ) from None
        raise _kind_of(error)(f"neutron: cannot {what}: {cause}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise exceptions.UnavailableError(
            f"neutron: cannot {what}: the reply is not valid ({error!r})"
        ) from None


def _kind_of(error: Exception) -> type[exceptions.UnavailableError]:
    from keystoneauth1 import exceptions as keystone

    status = getattr(error, "status_code", getattr(error, "http_status", None))
    if status == 403:
        return ForbiddenError
    if status is None:
        is_temporary = isinstance(error, keystone.ConnectionError)
    else:
        is_temporary = status >= 500 or status in (408, 429)
    return TemporaryError if is_temporary else exceptions.UnavailableError

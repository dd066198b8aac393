# SPDX-License-Identifier: Apache-2.0
"""The values of the options, read and checked."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import math
import re
import ssl
from typing import Any
import unicodedata
from urllib import parse

from oslo_config import cfg

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import opts, tls
from os_vif_xenbridge.exceptions import invalid_option
from os_vif_xenbridge.model.wiring import Kind, LinkType, Wiring

_HOST = r"\[[0-9A-Fa-f:.]+\]|[\w-]{1,63}(\.[\w-]{1,63})*\.?"
_OVSDB_CONNECTION = re.compile(
    rf"unix:/.+|(tcp|ssl):({_HOST}):(?P<port>\d{{1,5}})", re.ASCII
)
_OVSDB_TLS_FILES = ("ovsdb_ca_file", "ovsdb_cert_file", "ovsdb_key_file")


@dataclasses.dataclass(frozen=True)
class XapiAddress:
    """A host and port for HTTPS, or else the path of a unix socket."""

    host: str = ""
    port: int = 443
    path: str = ""

    @classmethod
    def parse(cls, url: str) -> XapiAddress:
        """Read xenapi_url. No error quotes it: it may hold a password."""
        if url.startswith("unix:/") and url.isprintable():
            return cls(path="/" + url.removeprefix("unix:").lstrip("/"))
        if "@" in url:
            raise invalid_option(
                "xenapi_url",
                "must hold no user or password: use xenapi_username and "
                "xenapi_password",
            )
        with contextlib.suppress(ValueError):
            parts = parse.urlsplit(url)
            is_bare = url.rstrip("/") == f"https://{parts.netloc}"
            host = (parts.hostname or "").encode("idna").decode()
            if is_bare and host and " " not in url and parts.port != 0:
                return cls(host, parts.port or cls.port)
        raise invalid_option(
            "xenapi_url", "is not https://HOST[:PORT] or unix:/PATH"
        )

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return "localhost" if self.path else f"{host}:{self.port}"

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"https://{self.authority}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The options, read and checked. An unset one is the empty string."""

    ovsdb_connection: str
    ovsdb_ca_file: str
    ovsdb_cert_file: str
    ovsdb_key_file: str
    ovsdb_tls_ciphers: str
    timeout: float
    isolate_vif: bool
    link_type: str
    network_device_mtu: int
    replug_holdoff: float
    os_cloud: str
    neutron_poll_interval: int
    xenapi_url: str
    xenapi_username: str
    xenapi_password: str = dataclasses.field(repr=False)
    xenapi_host: str
    xenapi_ca_file: str
    xenapi_insecure: bool
    names_ovsdb: bool = False
    """``ovsdb_connection`` is set, or the host has an OVSDB."""
    host_name: str = ""
    """``[DEFAULT] host``. `files.load` fills in this and the next two."""
    compute_driver: str = ""
    has_per_port_bridge: bool = False
    """That option of os-vif's own plugin."""

    is_member: bool = False
    """An SSH link leads to a pool's member, and brings its sockets here."""

    @classmethod
    def read(cls, group: cfg.ConfigOpts.GroupAttr) -> Settings:
        return cls(**{opt.name: _value(group, opt) for opt in opts.OPTS})

    def __post_init__(self) -> None:
        self._check_ovsdb()
        if self.xenapi_url:
            self._check_xapi()
        # NaN passes oslo.config's range checks.
        if not math.isfinite(self.timeout):
            raise invalid_option("timeout", f"{self.timeout} is not a number")
        if not self.replug_holdoff <= self.timeout / 2:
            raise invalid_option(
                "replug_holdoff", "must be at most half of timeout"
            )

    @property
    def xapi_address(self) -> XapiAddress:
        return XapiAddress.parse(self.xenapi_url)

    @functools.cached_property
    def is_remote(self) -> bool:
        """Return True if the hypervisor is another machine."""
        is_https = bool(self.xenapi_url) and not self.xapi_address.path
        return is_https or self.is_member

    @property
    def is_under_xapi(self) -> bool:
        return bool(self.xenapi_url) or self.is_member

    @functools.cached_property
    def hypervisor_key(self) -> str:
        """Return a name for the locks and notes of this hypervisor.

        One machine can control several remote ones.
        """
        if not self.is_remote:
            return "port"
        # A call that waits for a broken link must not lock out the next one.
        link = self.ovsdb_connection if self.is_member else ""
        name = link or self.xenapi_host or self.xenapi_url
        return hashlib.sha256(name.encode()).hexdigest()[:16]

    def ovsdb_tls(self) -> ssl.SSLContext:
        ca, cert, key = (getattr(self, name) for name in _OVSDB_TLS_FILES)
        return tls.ovsdb_context(ca, cert, key, self.ovsdb_tls_ciphers)

    def xapi_tls(self) -> ssl.SSLContext:
        return tls.xapi_context(self.xenapi_ca_file, self.xenapi_insecure)

    def wiring(
        self,
        kind: Kind,
        port_id: str,
        instance_id: str,
        mac: str,
        *,
        mtu: int | None,
        iface_id: str | None = None,
        instance_name: str = "",
        **fields: Any,
    ) -> Wiring:
        """Build the wiring of a port; these options supply the rest."""
        if {"Cc", "Cs"} & set(map(unicodedata.category, instance_name)):
            raise exceptions.InvalidVIFError(
                f"the instance's name {instance_name!r} holds an unprintable "
                "character"
            )
        if kind is Kind.OVS and self.link_type != opts.AUTO:
            fields["link_type"] = LinkType(self.link_type)
        return Wiring(
            kind=kind,
            port_id=port_id.lower(),
            instance_id=instance_id.lower(),
            mac=mac.lower(),
            mtu=self.network_device_mtu if mtu is None else mtu,
            iface_id=(iface_id or port_id).lower(),
            instance_name=instance_name,
            isolate=self.isolate_vif,
            **fields,
        )

    def _check_xapi(self) -> None:
        if self.is_remote and not self.xenapi_password:
            raise invalid_option("xenapi_password", "must be set for https")
        if self.xenapi_insecure and self.xenapi_ca_file:
            raise invalid_option(
                "xenapi_insecure", "cannot be true while xenapi_ca_file is set"
            )
        if self.is_remote and self.xenapi_ca_file:
            self.xapi_tls()

    def _check_ovsdb(self) -> None:
        match = _OVSDB_CONNECTION.fullmatch(self.ovsdb_connection)
        if not match or not 0 < int(match["port"] or 1) < 65536:
            raise invalid_option(
                "ovsdb_connection",
                f"{self.ovsdb_connection!r} is not unix:/PATH, "
                "tcp:HOST:PORT or ssl:HOST:PORT",
            )
        if self.ovsdb_connection.startswith("ssl:"):
            for option in _OVSDB_TLS_FILES:
                if not getattr(self, option):
                    raise invalid_option(
                        option, "must be set for an ssl connection"
                    )
            self.ovsdb_tls()
        elif self.ovsdb_tls_ciphers:
            tls.client_context(self.ovsdb_tls_ciphers)


def _value(group: cfg.ConfigOpts.GroupAttr, opt: cfg.Opt) -> Any:
    try:
        value = getattr(group, opt.name)
    except (cfg.Error, ValueError, RecursionError) as error:
        # oslo.config quotes the text that it could not expand.
        cause = "write each $ in it as $$" if opt.secret else error
        raise invalid_option(opt.name, cause) from None
    if value is None and not isinstance(opt, cfg.StrOpt):
        raise invalid_option(opt.name, "is empty")
    return "" if value is None else value

# SPDX-License-Identifier: Apache-2.0
"""The options of ``[os_vif_xenbridge]``."""

from __future__ import annotations

import copy
import dataclasses
import math
import re
from typing import Any

from oslo_config import cfg

from os_vif_xenbridge import exceptions, wiring

GROUP = "os_vif_xenbridge"
PRIVSEP_GROUP = "os_vif_xenbridge_privileged"

_HOST = r"\[[0-9A-Fa-f:.]+\]|[\w-]{1,63}(\.[\w-]{1,63})*\.?"
_OVSDB_CONNECTION = re.compile(
    rf"unix:/.+|(tcp|ssl):({_HOST}):(?P<port>\d{{1,5}})", re.ASCII
)
_OVSDB_TLS_FILES = ("ovsdb_ca_file", "ovsdb_cert_file", "ovsdb_key_file")

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "ovsdb_connection",
        default="tcp:127.0.0.1:6640",
        help="Where the hypervisor's ovsdb-server listens: unix:PATH, "
        "tcp:HOST:PORT or ssl:HOST:PORT.",
    ),
    cfg.StrOpt(
        "ovsdb_ca_file",
        help="PEM file of the CA that signed ovsdb-server's certificate. "
        "Required with ssl.",
    ),
    cfg.StrOpt(
        "ovsdb_cert_file",
        help="PEM file of the certificate to present to ovsdb-server. "
        "Required with ssl.",
    ),
    cfg.StrOpt(
        "ovsdb_key_file",
        help="PEM file of that certificate's unencrypted private key. "
        "Required with ssl.",
    ),
    cfg.FloatOpt(
        "timeout",
        default=30,
        min=0.1,
        max=3600,
        help="Seconds that one whole plug or unplug may take, the undoing "
        "of a failed plug included.",
    ),
    cfg.BoolOpt(
        "isolate_vif",
        default=True,
        help="Create the uplink on the dead VLAN, so that nothing passes "
        "until neutron has wired the port.",
    ),
    cfg.StrOpt(
        "link_type",
        default=wiring.LinkType.PATCH.value,
        choices=[
            ("patch", "A patch pair: fastest, and needs no privileges."),
            ("veth", "A veth pair, on which neutron's bandwidth limits hold."),
        ],
        help="How an OVS interim bridge is joined to the integration "
        "bridge. A port that is already plugged keeps the link it has.",
    ),
    cfg.IntOpt(
        "network_device_mtu",
        default=1500,
        min=wiring.MIN_MTU,
        max=wiring.MAX_MTU,
        help="MTU for a port whose network states none.",
    ),
    cfg.FloatOpt(
        "replug_holdoff",
        default=0,
        min=0,
        help="Seconds for which a removed Linux bridge port stays away "
        "before it may be plugged again. Only linuxbridge agents older "
        "than neutron 13 need it. An unplug then takes that long, so it "
        "may be at most half of timeout.",
    ),
    cfg.StrOpt(
        "xenapi_url",
        help="Where XAPI listens: https://HOST, or unix:PATH in dom0. "
        "Leave it unset on hosts that are run with xl or libvirt.",
    ),
    cfg.StrOpt("xenapi_username", default="root", help="XAPI user."),
    cfg.StrOpt(
        "xenapi_password",
        secret=True,
        help="That user's password. Write a dollar sign twice.",
    ),
    cfg.StrOpt(
        "xenapi_host",
        help="UUID or name label of the pool member that ovsdb_connection "
        "leads to. It may be left out only where that is unambiguous.",
    ),
    cfg.StrOpt(
        "xenapi_ca_file",
        help="PEM file of the CA, or of the hosts' own certificates, to "
        "verify XAPI by. The system's CAs are used if it is unset.",
    ),
    cfg.BoolOpt(
        "xenapi_insecure",
        default=False,
        help="Do not verify XAPI's certificate. Anyone on the path can "
        "then read the password.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """List the options for oslo-config-generator."""
    return [(GROUP, copy.deepcopy(OPTS))]


def invalid(option: str, cause: object) -> exceptions.InvalidOptionError:
    return exceptions.InvalidOptionError(f"[{GROUP}] {option}: {cause}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The options, read and checked. An unset one is the empty string."""

    ovsdb_connection: str
    ovsdb_ca_file: str
    ovsdb_cert_file: str
    ovsdb_key_file: str
    timeout: float
    isolate_vif: bool
    link_type: str
    network_device_mtu: int
    replug_holdoff: float
    xenapi_url: str
    xenapi_username: str
    xenapi_password: str = dataclasses.field(repr=False)
    xenapi_host: str
    xenapi_ca_file: str
    xenapi_insecure: bool

    @classmethod
    def read(cls, group: cfg.ConfigOpts.GroupAttr) -> Settings:
        return cls(**{opt.name: _value(group, opt) for opt in OPTS})

    def __post_init__(self) -> None:
        self._check_ovsdb()
        # NaN slips through oslo.config's range checks.
        if not math.isfinite(self.timeout):
            raise invalid("timeout", f"{self.timeout} is not a number")
        if not self.replug_holdoff <= self.timeout / 2:
            raise invalid("replug_holdoff", "must be at most half of timeout")

    def _check_ovsdb(self) -> None:
        match = _OVSDB_CONNECTION.fullmatch(self.ovsdb_connection)
        if not match or not 0 < int(match["port"] or 1) < 65536:
            raise invalid(
                "ovsdb_connection",
                f"{self.ovsdb_connection!r} is not unix:/PATH, "
                "tcp:HOST:PORT or ssl:HOST:PORT",
            )
        if self.ovsdb_connection.startswith("ssl:"):
            for option in _OVSDB_TLS_FILES:
                if not getattr(self, option):
                    raise invalid(option, "must be set for an ssl connection")


def _value(group: cfg.ConfigOpts.GroupAttr, opt: cfg.Opt) -> Any:
    try:
        value = getattr(group, opt.name)
    except (cfg.Error, ValueError, RecursionError) as error:
        # oslo.config quotes the text that it could not expand.
        cause = "write each $ in it as $$" if opt.secret else error
        raise invalid(opt.name, cause) from None
    if value is None and not isinstance(opt, cfg.StrOpt):
        raise invalid(opt.name, "is empty")
    return "" if value is None else value

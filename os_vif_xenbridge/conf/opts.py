# SPDX-License-Identifier: Apache-2.0
"""The options of ``[os_vif_xenbridge]``."""

from __future__ import annotations

import copy

from oslo_config import cfg

from os_vif_xenbridge.model.wiring import MAX_MTU, MIN_MTU

GROUP = "os_vif_xenbridge"
PRIVSEP_GROUP = "os_vif_xenbridge_privileged"
AUTO = "auto"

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
    cfg.StrOpt(
        "ovsdb_tls_ciphers",
        help="OpenSSL's list of the TLS 1.2 ciphers to offer ovsdb-server, "
        "in place of Python's. XCP-ng's needs AES128-GCM-SHA256.",
    ),
    cfg.FloatOpt(
        "timeout",
        default=30,
        min=0.1,
        max=3600,
        help="Seconds that one whole plug or unplug may take.",
    ),
    cfg.BoolOpt(
        "isolate_vif",
        default=True,
        help="Create the uplink on the dead VLAN, so that nothing passes "
        "until neutron has wired the port.",
    ),
    cfg.StrOpt(
        "link_type",
        default=AUTO,
        choices=[
            (AUTO, "A veth pair under OVN, and a patch pair elsewhere."),
            ("patch", "A patch pair: fastest, and needs no privileges."),
            ("veth", "A veth pair: costs ovn-controller less."),
        ],
        help="How an OVS interim bridge is joined to the integration "
        "bridge. A plugged port keeps its link, but a patch becomes a veth "
        "when it gets a bandwidth limit or a mirror, or with auto under OVN.",
    ),
    cfg.IntOpt(
        "network_device_mtu",
        default=1500,
        min=MIN_MTU,
        max=MAX_MTU,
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
        "os_cloud",
        help="The entry of clouds.yaml with which to ask neutron, unless "
        "--os-cloud or OS_CLOUD names another. If clouds.yaml has only one "
        "entry, it needs no name.",
    ),
    cfg.IntOpt(
        "neutron_poll_interval",
        default=120,
        min=1,
        help="Average seconds between the daemon's comparisons with neutron.",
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

# SPDX-License-Identifier: Apache-2.0
"""The TLS contexts that the options describe.

`config.Settings` builds each once to check its options. A connection builds
its own, so that a renewed certificate needs no restart.
"""

from __future__ import annotations

import ssl
from typing import TYPE_CHECKING

from os_vif_xenbridge.exceptions import invalid_option

if TYPE_CHECKING:
    from os_vif_xenbridge.config import Settings


def for_ovsdb(settings: Settings) -> ssl.SSLContext:
    context = offering(settings.ovsdb_tls_ciphers)
    # Open vSwitch's own clients check only the CA, and ovs-pki puts no
    # host name in a certificate.
    context.check_hostname = False
    ca = settings.ovsdb_ca_file
    try:
        context.load_verify_locations(ca)
    except (OSError, ValueError) as error:
        raise invalid_option("ovsdb_ca_file", f"{ca}: {error}") from error
    cert, key = settings.ovsdb_cert_file, settings.ovsdb_key_file
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(cert, key, password="")
    except (OSError, ValueError) as error:
        raise invalid_option(
            "ovsdb_cert_file, ovsdb_key_file", f"{cert}, {key}: {error}"
        ) from error
    return context


def offering(ciphers: str) -> ssl.SSLContext:
    """:param ciphers: empty for Python's own choice."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ciphers:
        try:
            context.set_ciphers(ciphers)
        except (ssl.SSLError, ValueError):
            cause = f"{ciphers!r} names no cipher that OpenSSL has"
            raise invalid_option("ovsdb_tls_ciphers", cause) from None
    return context


def for_xapi(settings: Settings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if settings.xenapi_insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif path := settings.xenapi_ca_file:
        try:
            context.load_verify_locations(path)
        except (OSError, ValueError) as error:
            cause = f"cannot load {path}: {error}"
            raise invalid_option("xenapi_ca_file", cause) from None
    else:
        context.load_default_certs()
    return context

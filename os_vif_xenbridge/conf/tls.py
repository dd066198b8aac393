# SPDX-License-Identifier: Apache-2.0
"""The TLS contexts that the options describe.

`Settings` builds each once to check its options. A connection builds
its own, so that a renewed certificate needs no restart.
"""

from __future__ import annotations

import ssl

from os_vif_xenbridge.exceptions import invalid_option


def ovsdb_context(
    ca: str, cert: str, key: str, ciphers: str
) -> ssl.SSLContext:
    context = client_context(ciphers)
    # Open vSwitch's own clients check only the CA, and ovs-pki puts no
    # host name in a certificate.
    context.check_hostname = False
    try:
        context.load_verify_locations(ca)
    except (OSError, ValueError) as error:
        raise invalid_option("ovsdb_ca_file", f"{ca}: {error}") from error
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(cert, key, password="")
    except (OSError, ValueError) as error:
        raise invalid_option(
            "ovsdb_cert_file, ovsdb_key_file", f"{cert}, {key}: {error}"
        ) from error
    return context


def client_context(ciphers: str) -> ssl.SSLContext:
    """Return a client context. Empty `ciphers` means Python's default."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ciphers:
        try:
            context.set_ciphers(ciphers)
        except (ssl.SSLError, ValueError):
            cause = f"{ciphers!r} names no cipher that OpenSSL has"
            raise invalid_option("ovsdb_tls_ciphers", cause) from None
    return context


def xapi_context(ca: str, is_insecure: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if is_insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca:
        try:
            context.load_verify_locations(ca)
        except (OSError, ValueError) as error:
            cause = f"cannot load {ca}: {error}"
            raise invalid_option("xenapi_ca_file", cause) from None
    else:
        context.load_default_certs()
    return context

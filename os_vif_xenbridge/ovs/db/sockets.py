# SPDX-License-Identifier: Apache-2.0
"""Open the socket that ``ovsdb_connection`` names."""

from __future__ import annotations

import socket
import ssl

from os_vif_xenbridge import config


def connect(settings: config.Settings, timeout: float) -> socket.socket:
    """Connect. With TLS, the handshake happens on first use."""
    scheme, _, address = settings.ovsdb_connection.partition(":")
    if scheme == "unix":
        return _connect_unix(address, timeout)
    context = _tls_context(settings) if scheme == "ssl" else None
    host, _, port = address.rpartition(":")
    sock = socket.create_connection((host.strip("[]"), int(port)), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if context is None:
        return sock
    return context.wrap_socket(sock, do_handshake_on_connect=False)


def _connect_unix(path: str, timeout: float) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(path)
    except OSError:
        sock.close()
        raise
    return sock


def _tls_context(settings: config.Settings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Open vSwitch's own clients check only the CA, and ovs-pki puts no
    # host name in a certificate.
    context.check_hostname = False
    if settings.ovsdb_tls_ciphers:
        context.set_ciphers(settings.ovsdb_tls_ciphers)
    ca, cert, key = (
        settings.ovsdb_ca_file,
        settings.ovsdb_cert_file,
        settings.ovsdb_key_file,
    )
    try:
        context.load_verify_locations(ca)
    except OSError as error:
        raise config.invalid("ovsdb_ca_file", f"{ca}: {error}") from error
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise config.invalid(
            "ovsdb_cert_file, ovsdb_key_file", f"{cert}, {key}: {error}"
        ) from error
    return context

# SPDX-License-Identifier: Apache-2.0
"""Open the socket that ``ovsdb_connection`` names."""

from __future__ import annotations

import socket

from os_vif_xenbridge import config, tls


def connect(settings: config.Settings, timeout: float) -> socket.socket:
    """Connect. With TLS, the handshake happens on first use."""
    scheme, _, address = settings.ovsdb_connection.partition(":")
    if scheme == "unix":
        return _connect_unix(address, timeout)
    context = tls.for_ovsdb(settings) if scheme == "ssl" else None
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

# SPDX-License-Identifier: Apache-2.0
"""A throwaway certificate authority, for OVSDB and XAPI over TLS."""

from __future__ import annotations

import ipaddress
import pathlib
import uuid

from os_vif_xenbridge.testing import commands


class Authority:
    """Keeps its files in a directory, which it may share with others."""

    def __init__(
        self, directory: str | pathlib.Path, rsa: bool = False
    ) -> None:
        self._key = (
            ["rsa:2048"]
            if rsa
            else ["ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        )
        self._directory = pathlib.Path(directory)
        self.ca_file, self._key_file = self._certify(
            f"test CA {uuid.uuid4()}",
            *("-addext", "basicConstraints=critical,CA:TRUE"),
            *("-addext", "keyUsage=critical,keyCertSign"),
        )

    def issue(self, name: str) -> tuple[str, str]:
        """Return a certificate file and key file for a name or address.

        They serve a client as well as a server.
        """
        try:
            subject = f"IP:{ipaddress.ip_address(name)}"
        except ValueError:
            subject = f"DNS:{name}"
        return self._certify(
            name,
            *("-CA", self.ca_file, "-CAkey", self._key_file),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", f"subjectAltName={subject}"),
        )

    def _certify(self, name: str, *options: str) -> tuple[str, str]:
        self._directory.mkdir(parents=True, exist_ok=True)
        stem = self._directory / uuid.uuid4().hex
        cert_file, key_file = f"{stem}-cert.pem", f"{stem}-key.pem"
        commands.run(
            *("openssl", "req", "-x509", "-days", 2, "-subj", f"/CN={name}"),
            *("-newkey", *self._key),
            *("-noenc", "-out", cert_file, "-keyout", key_file, *options),
        )
        return cert_file, key_file

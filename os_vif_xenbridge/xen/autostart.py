# SPDX-License-Identifier: Apache-2.0
"""Keep xendomains from starting a guest that has moved to another host.

A second copy would write to the same disks.
"""

from __future__ import annotations

from collections.abc import Iterable
import logging
import pathlib
import re

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming

LOG = logging.getLogger(__name__)

_AUTO = pathlib.Path("/etc/xen/auto")
_COMMENT_LINE = re.compile(rb"(?m)^\s*#.*")


def disable(port_ids: Iterable[str], auto: pathlib.Path = _AUTO) -> None:
    """Move each file or link that names one of the ports out of `auto`."""
    words = [
        word.encode()
        for port_id in port_ids
        for word in (port_id, naming.interim_bridge_name(port_id))
    ]
    # Beside it, so that a relative link still leads to its file.
    aside = auto.with_name("auto.migrated")
    try:
        for entry in sorted(filter(pathlib.Path.is_file, auto.glob("*"))):
            text = _COMMENT_LINE.sub(b"", entry.read_bytes().lower())
            if any(word in text for word in words):
                aside.mkdir(exist_ok=True)
                entry.rename(_unused(aside / entry.name))
                LOG.info("Moved %s to %s: its guest has left", entry, aside)
    except OSError as error:
        raise exceptions.UnavailableError(
            f"cannot take the guest out of {auto}: {error}"
        ) from None


def _unused(path: pathlib.Path) -> pathlib.Path:
    while path.is_symlink() or path.exists():
        path = path.with_name(f"{path.name}~")
    return path

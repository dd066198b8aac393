# SPDX-License-Identifier: Apache-2.0
"""Let nova-compute find our drivers, or stop it with one line."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import logging
import os
import sys

from nova import exception, virt
from oslo_config import cfg

from os_vif_xenbridge import exceptions

LOG = logging.getLogger(__name__)

_XEN_DRIVER = "xenbridge.XenDriver"
_DRIVERS = os.path.join(os.path.dirname(__file__), "virt")


def join_nova() -> None:
    """Nova has no entry point for drivers. It looks only in ``nova.virt``."""
    if _DRIVERS not in virt.__path__:
        virt.__path__.append(_DRIVERS)
    if "nova.cmd.compute" in sys.modules:
        _require_xen_driver_if_named()


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (
        cfg.Error,
        exception.NovaException,
        exceptions.XenbridgeError,
    ) as error:
        cause = " ".join(str(error).split())
        LOG.error("%s cannot start: %s", _XEN_DRIVER, cause)
        sys.exit(1)


def _require_xen_driver_if_named() -> None:
    """Exit if a later file overrides the Xen driver, as Debian's does.

    Nova's own driver would run each guest in dom0, in slow emulation.
    """
    if cfg.CONF.compute_driver == _XEN_DRIVER:
        return
    for path in filter(_names_xen_driver, cfg.CONF.config_file):
        later = cfg.CONF.get_location("compute_driver")
        LOG.error(
            "%s sets compute_driver = %s, but %s sets it again: change it "
            "there",
            path,
            _XEN_DRIVER,
            later.detail if later else "another file",
        )
        sys.exit(1)


def _names_xen_driver(path: str) -> bool:
    sections: dict[str, dict[str, list[str]]] = {}
    cfg.ConfigParser(os.path.expanduser(path), sections).parse()
    drivers = sections.get("DEFAULT", {}).get("compute_driver", [])
    return drivers[-1:] == [_XEN_DRIVER]

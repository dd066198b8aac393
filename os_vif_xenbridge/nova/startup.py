# SPDX-License-Identifier: Apache-2.0
"""Stop nova-compute with one line, where a traceback would hide the cause."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import logging
import os
import sys
from typing import Any

from nova import exception
from oslo_config import cfg

from os_vif_xenbridge import exceptions

LOG = logging.getLogger(__name__)

_XEN_DRIVER = "xenbridge.XenDriver"


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (
        cfg.Error,
        exception.NovaException,
        exceptions.XenbridgeError,
    ) as error:
        LOG.error("%s", _line(error))
        sys.exit(1)


def shorten(record: logging.LogRecord) -> None:
    """Shorten the log record of a nova-compute stopped by a bad option.

    Nova reads every option, to log it, before it loads the driver.
    """
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, cfg.Error) and _driver().startswith("xenbridge."):
        record.msg, record.args = _line(error), ()
        record.exc_info = None


def require_xen_driver_if_named() -> None:
    """Exit if a later file overrides the Xen driver, as Debian's does.

    Nova's own driver would run each guest in dom0, in slow emulation.
    """
    if _driver() == _XEN_DRIVER:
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


def _driver() -> str:
    with contextlib.suppress(cfg.Error):
        return str(cfg.CONF.compute_driver or "The compute driver")
    return ""


def _line(error: Exception) -> str:
    cause = str(error)
    if isinstance(error, cfg.Error):
        # Its own text lacks the group, and stops at the first option.
        cause = "; ".join(_unreadable("DEFAULT", cfg.CONF)) or cause
    return f"{_driver()} cannot start: {' '.join(cause.split())}"


def _unreadable(group: str, options: Any) -> Iterator[str]:
    for name in list(options):
        try:
            value = options[name]
        except cfg.Error as error:
            cause = str(error).rpartition(" is not valid: ")[2]
            yield f"[{group}] {name} is not valid: {_advice(name, cause)}"
        else:
            if isinstance(value, cfg.ConfigOpts.GroupAttr):
                yield from _unreadable(name, value)


def _advice(name: str, cause: str) -> str:
    if name != "virt_type":
        return cause
    if _driver() == _XEN_DRIVER:
        return "set virt_type = qemu, which this driver runs on Xen"
    return (
        "set virt_type = kvm or qemu. On Xen, set virt_type = qemu and "
        f"compute_driver = {_XEN_DRIVER}"
    )

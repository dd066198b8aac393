# SPDX-License-Identifier: Apache-2.0
"""Read the options, for the command and the hotplug script."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import dataclasses
import logging
import os

from oslo_config import cfg

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import opts, spelling, stock_ovs
from os_vif_xenbridge.conf.settings import Settings

LOG = logging.getLogger(__name__)

OWN_FILE = "/etc/xenbridge/xenbridge.conf"

_HOST = cfg.StrOpt("host")
_DEBUG = cfg.BoolOpt("debug", default=False)
_COMPUTE_DRIVER = cfg.StrOpt("compute_driver")
_PER_PORT_BRIDGE = cfg.BoolOpt("per_port_bridge", default=False)


def load(files: Sequence[str]) -> Settings:
    """Fill the global `cfg.CONF`, from which oslo.privsep reads too."""
    cfg.CONF.register_opts(opts.OPTS, opts.GROUP)
    cfg.CONF.register_opts([_COMPUTE_DRIVER, _HOST])
    cfg.CONF.register_opt(_PER_PORT_BRIDGE, "os_vif_ovs")
    try:
        cfg.CONF(
            [f"--config-file={name}" for name in files],
            project="nova",
            prog="nova-compute",
            default_config_files=_default_files(),
            default_config_dirs=[] if files else None,
        )
    except cfg.ConfigFileParseError as error:
        # The rest of the message quotes the line, which may hold a password.
        place = str(error).partition(", ")[0]
        raise exceptions.UsageError(f"{place}: not valid INI syntax") from None
    except cfg.Error as error:
        raise exceptions.UsageError(str(error)) from None
    except (OSError, UnicodeError) as error:
        names = ", ".join(files or _default_files())
        raise exceptions.UsageError(f"cannot read {names}: {error}") from None
    if _is_debug():
        logging.getLogger("os_vif_xenbridge").setLevel(logging.DEBUG)
    for mistake in misspellings():
        LOG.warning("%s", mistake)
    return current_settings()


def current_settings() -> Settings:
    """Return the loaded options. Open vSwitch may have started meanwhile."""
    return _with_ovsdb(Settings.read(cfg.CONF[opts.GROUP]))


def _is_debug() -> bool:
    # oslo.log has its own option of this name, in a process that uses it.
    with contextlib.suppress(cfg.DuplicateOptError):
        cfg.CONF.register_opt(_DEBUG)
    with contextlib.suppress(ValueError):
        return bool(cfg.CONF.debug)
    return False


def _default_files() -> list[str]:
    novas = cfg.find_config_files("nova", "nova-compute")
    return [*novas, *filter(os.path.exists, [OWN_FILE])]


def _with_ovsdb(settings: Settings) -> Settings:
    """Default to the socket of ovs-vsctl, unless a file names an address."""
    found = cfg.CONF.get_location("ovsdb_connection", opts.GROUP)
    if found and found.location.is_user_controlled:
        return dataclasses.replace(settings, names_ovsdb=True)
    is_stopped = stock_ovs.is_stopped()
    if settings.is_remote or not (is_stopped or stock_ovs.is_open_to_us()):
        return settings
    return dataclasses.replace(
        settings,
        ovsdb_connection=stock_ovs.connection(),
        names_ovsdb=not is_stopped or stock_ovs.has_had_br_int(),
    )


def misspellings() -> list[str]:
    return spelling.misspellings(cfg.CONF)


def host_name() -> str:
    """Return ``[DEFAULT] host``, the name of this host in OpenStack."""
    return str(cfg.CONF.host or "")


def files_read() -> list[str]:
    return list(cfg.CONF.config_file)


def compute_driver() -> str:
    return str(cfg.CONF.compute_driver or "")


def plugins_ovsdb() -> str:
    """Return the plugin's OVSDB address, which ignores the stock socket."""
    return str(cfg.CONF[opts.GROUP].ovsdb_connection)


def has_per_port_bridge() -> bool:
    return bool(cfg.CONF.os_vif_ovs.per_port_bridge)

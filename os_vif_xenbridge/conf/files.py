# SPDX-License-Identifier: Apache-2.0
"""Read the options, for the command and the hotplug script."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import dataclasses
import glob
import logging
import os
import pathlib
import pwd

from oslo_config import cfg

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import opts, spelling, stock_ovs
from os_vif_xenbridge.conf.settings import Settings

LOG = logging.getLogger(__name__)

OWN_FILE = "/etc/xenbridge/xenbridge.conf"
POOL_FILE = pathlib.Path("/etc/xenbridge/pool/pool.json")
"""It exists on the control machine of a pool."""

_HOST = cfg.StrOpt("host")
_DEBUG = cfg.BoolOpt("debug", default=False)
_COMPUTE_DRIVER = cfg.StrOpt("compute_driver")
_PER_PORT_BRIDGE = cfg.BoolOpt("per_port_bridge", default=False)


def load(files: Sequence[str]) -> Settings:
    """Fill the global `cfg.CONF`, from which oslo.privsep reads too."""
    settings = _parse(files, cfg.CONF)
    if _is_debug():
        logging.getLogger("os_vif_xenbridge").setLevel(logging.DEBUG)
    for mistake in misspellings():
        LOG.warning("%s", mistake)
    return settings


def reload(files: Sequence[str]) -> Settings:
    """Do as `load` does. If a file is not valid, `cfg.CONF` stays as it is."""
    _parse(files, cfg.ConfigOpts())
    return load(files)


def version(files: Sequence[str]) -> object:
    """Return a value that changes whenever `load` may give a new result."""
    paths = [*(files or _default_files()), *cfg.CONF.config_dirs]
    for directory in cfg.CONF.config_dirs:
        paths += glob.glob(f"{glob.escape(directory)}/*.conf")
    # The default address of OVSDB depends on its socket.
    paths += str(stock_ovs.socket()), str(POOL_FILE)
    return [(path, _time_of_change(path)) for path in paths]


def _time_of_change(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ctime_ns
    return None


def _parse(files: Sequence[str], conf: cfg.ConfigOpts) -> Settings:
    conf.register_opts(opts.OPTS, opts.GROUP)
    conf.register_opts([_COMPUTE_DRIVER, _HOST])
    conf.register_opt(_PER_PORT_BRIDGE, "os_vif_ovs")
    try:
        conf(
            [f"--config-file={name}" for name in files],
            project="nova",
            prog="nova-compute",
            default_config_files=_default_files(),
            default_config_dirs=[] if files else None,
        )
        return dataclasses.replace(
            _with_ovsdb(Settings.read(conf[opts.GROUP]), conf),
            host_name=conf.host or "",
            compute_driver=conf.compute_driver or "",
            has_per_port_bridge=bool(conf.os_vif_ovs.per_port_bridge),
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


def _is_debug() -> bool:
    # oslo.log has its own option of this name, in a process that uses it.
    with contextlib.suppress(cfg.DuplicateOptError):
        cfg.CONF.register_opt(_DEBUG)
    with contextlib.suppress(ValueError):
        return bool(cfg.CONF.debug)
    return False


def _default_files() -> list[str]:
    nova_files = cfg.find_config_files("nova", "nova-compute")
    return [*nova_files, *filter(os.path.exists, [OWN_FILE])]


def _with_ovsdb(settings: Settings, conf: cfg.ConfigOpts) -> Settings:
    """Default to the socket of ovs-vsctl, unless a file names an address."""
    found = conf.get_location("ovsdb_connection", opts.GROUP)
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


def files_read() -> list[str]:
    return list(cfg.CONF.config_file)


def plugins_ovsdb() -> str:
    """Return the plugin's OVSDB address, which ignores the stock socket."""
    return str(cfg.CONF[opts.GROUP].ovsdb_connection)


def is_trusted(uid: int, gid: int) -> bool:
    """Return True for an account that may run the plugin on this host.

    That is root, our own, nova's, and any that owns nova's files or ours.
    """
    users, groups = {0, os.geteuid()}, set()
    with contextlib.suppress(KeyError):
        users.add(pwd.getpwnam("nova").pw_uid)
    named = cfg.CONF.config_file if "config_file" in cfg.CONF else None
    for path in (*(named or ()), *_default_files()):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            users.add(status.st_uid)
            groups.add(status.st_gid)
    return uid in users or gid in groups

# SPDX-License-Identifier: Apache-2.0
"""Read the options from the files that nova-compute would read."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
import logging

from oslo_config import cfg

from os_vif_xenbridge import config, exceptions, spelling

LOG = logging.getLogger(__name__)

_COMPUTE_DRIVER = cfg.StrOpt("compute_driver")
_PER_PORT_BRIDGE = cfg.BoolOpt("per_port_bridge", default=False)


def load(files: Sequence[str]) -> config.Settings:
    """Fill the global `cfg.CONF`, from which oslo.privsep reads too."""
    cfg.CONF.register_opts(config.OPTS, config.GROUP)
    cfg.CONF.register_opt(_COMPUTE_DRIVER)
    cfg.CONF.register_opt(_PER_PORT_BRIDGE, "os_vif_ovs")
    try:
        cfg.CONF(
            [f"--config-file={name}" for name in files],
            project="nova",
            prog="nova-compute",
            default_config_dirs=[] if files else None,
        )
    except cfg.ConfigFileParseError as error:
        # The rest of the message quotes the line, which may hold a password.
        place = str(error).partition(", ")[0]
        raise exceptions.UsageError(f"{place}: not valid INI syntax") from None
    except cfg.Error as error:
        raise exceptions.UsageError(str(error)) from None
    except (OSError, UnicodeError) as error:
        names = ", ".join(files) or "nova's configuration"
        raise exceptions.UsageError(f"cannot read {names}: {error}") from None
    for mistake in mistakes():
        LOG.warning("%s", mistake)
    found = cfg.CONF.get_location("ovsdb_connection", config.GROUP)
    return dataclasses.replace(
        config.Settings.read(cfg.CONF[config.GROUP]),
        names_ovsdb=bool(found and found.location.is_user_controlled),
    )


def mistakes() -> list[str]:
    return spelling.mistakes(cfg.CONF)


def files_read() -> list[str]:
    return list(cfg.CONF.config_file)


def compute_driver() -> str:
    return str(cfg.CONF.compute_driver or "")


def has_per_port_bridge() -> bool:
    return bool(cfg.CONF.os_vif_ovs.per_port_bridge)

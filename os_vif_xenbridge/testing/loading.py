# SPDX-License-Identifier: Apache-2.0
"""Load the plugin through os-vif, with options of a test's choosing."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import pathlib

import os_vif
from oslo_config import cfg

from os_vif_xenbridge.conf import opts
from os_vif_xenbridge.conf.settings import Settings


@contextlib.contextmanager
def loaded_plugin(**options: object) -> Iterator[None]:
    """Make `os_vif.plug` use a new plugin, as after a restart of nova."""
    cfg.CONF.register_opts(opts.OPTS, opts.GROUP)
    # os_vif.internal keeps the stack that imported it, so the first plugin of
    # a process is never dropped. Leave that one unused.
    os_vif.initialize()
    try:
        for name, value in options.items():
            cfg.CONF.set_override(name, value, opts.GROUP)
        os_vif.initialize(reset=True)
        yield
    finally:
        for name in options:
            cfg.CONF.clear_override(name, opts.GROUP)
        # Dropping the plugin closes its connections.
        os_vif.initialize(reset=True)


def settings(**options: object) -> Settings:
    """Return the default settings, with some options changed."""
    conf = cfg.ConfigOpts()
    conf.register_opts(opts.OPTS, opts.GROUP)
    for name, value in options.items():
        conf.set_override(name, value, opts.GROUP)
    return Settings.read(conf[opts.GROUP])


def write_config(path: pathlib.Path, **options: object) -> pathlib.Path:
    """Write the options to a file for another process."""
    lines = [f"{name} = {value}\n" for name, value in options.items()]
    path.write_text(f"[{opts.GROUP}]\n" + "".join(lines))
    return path

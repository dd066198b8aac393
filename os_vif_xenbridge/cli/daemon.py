# SPDX-License-Identifier: Apache-2.0
"""``xenbridge daemon``."""

from __future__ import annotations

import argparse
import os

from oslo_config import cfg
from oslo_log import log as logging

from os_vif_xenbridge.cli import base
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.daemon import service
from os_vif_xenbridge.ops import metrics


class Daemon(base.Command):
    """Keep the host in line with neutron, and serve the hotplug script."""

    EXAMPLE = "daemon"
    TROUBLE = "another daemon is running"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)
        parser.add_argument(
            "--textfile",
            metavar="FILE",
            help="Write the metrics to this file. The default is "
            f"{metrics.textfile(metrics.DEBIANS_DIRECTORY)}, if its "
            "directory exists.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        options = self.app.options
        settings = files.load(options.config_file)
        if options.os_cloud:
            os.environ["OS_CLOUD"] = options.os_cloud
        _set_up_logging(options.config_file, options.log_file)
        service.Service(
            settings, parsed_args.bridge, parsed_args.textfile
        ).run()


def _set_up_logging(config_files: list[str], log_file: str | None) -> None:
    # Not from nova.conf, or root would write to nova's log files.
    own = config_files or list(filter(os.path.exists, [files.OWN_FILE]))
    conf = cfg.ConfigOpts()
    logging.register_options(conf)
    conf.set_default("use_stderr", True)
    conf([], "xenbridge", default_config_files=own, default_config_dirs=[])
    if log_file:
        conf.set_override("log_file", log_file)
    logging.setup(conf, "xenbridge", fix_eventlet=False)

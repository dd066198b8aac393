# SPDX-License-Identifier: Apache-2.0
"""``xenbridge daemon``."""

from __future__ import annotations

import argparse
import os

from os_vif_xenbridge.cli import base
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.daemon import log, service
from os_vif_xenbridge.health import metrics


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
        with log.in_background(options.config_file, options.log_file):
            service.Service(
                settings,
                options.config_file,
                parsed_args.bridge,
                parsed_args.textfile,
            ).run()

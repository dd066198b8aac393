# SPDX-License-Identifier: Apache-2.0
"""The daemon's socket without its loop, which would repair a test's damage."""

import functools
import logging
import signal

from os_vif_xenbridge.conf import files
from os_vif_xenbridge.daemon import server
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug import handler
from os_vif_xenbridge.ops.neutron.unattended import SharedClient


@functools.cache
def connect():
    """Read the options late, so that a test can write them first."""
    settings = files.load([])
    return Host(handler.local(settings)), SharedClient(settings)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    with server.serving(lambda request: handler.handle(request, *connect())):
        logging.info("Listening")
        signal.pause()

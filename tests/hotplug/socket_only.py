# SPDX-License-Identifier: Apache-2.0
"""The daemon's socket, with no source that would repair a test's damage."""

import functools
import logging
import signal

from os_vif_xenbridge.conf import files
from os_vif_xenbridge.daemon import server
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug import handler
from os_vif_xenbridge.hotplug.request import Request
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.reconciler import Reconciler


@functools.cache
def reconciler():
    """Read the options late, so that a test can write them first."""
    made = Reconciler(Host(handler.local(files.load([]))), Role.SCRIPT)
    made.start()
    return made


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    with server.serving(
        lambda words: handler.handle(Request.parse(words), reconciler()), str
    ):
        logging.info("Listening")
        signal.pause()

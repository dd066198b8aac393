# SPDX-License-Identifier: Apache-2.0
"""Handle one request of the script, on a host where no daemon runs.

It prints the answer. Or it prints the cause of a refusal, and exits with 1.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.hotplug import handler
from os_vif_xenbridge.hotplug.request import Request
from os_vif_xenbridge.migration import handover
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.reconciler import Reconciler


def main(words: list[str]) -> int:
    # Xen's scripts send standard error to xen-hotplug.log.
    logging.basicConfig(format="%(asctime)s vif-xenbridge: %(message)s")
    logging.getLogger("os_vif_xenbridge").setLevel(logging.INFO)
    try:
        request, settings = Request.parse(words), files.load([])
        with contextlib.closing(Host(handler.local(settings))) as host:
            reconciler = Reconciler(host, Role.SCRIPT, ask_holder=handover.ask)
            reconciler.start()
            answer = handler.handle(request, reconciler)
    except exceptions.XenbridgeError as error:
        print(error, flush=True)
        return 1
    print(answer, flush=True)
    return 0


if __name__ == "__main__":
    # A normal exit has status 120 if the log's disk is full.
    os._exit(main(sys.argv[1:]))

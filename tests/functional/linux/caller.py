# SPDX-License-Identifier: Apache-2.0
"""A stand-in for nova-compute: CONFIG_FILE threads|eventlet [USER].

Each line of input names an action, a kind and port numbers. They all run at
once, and the errors come back as a line of JSON.
"""

import sys

if sys.argv[2] == "eventlet":
    import eventlet

    eventlet.monkey_patch()

from concurrent import futures
import json
import os
import pwd

import os_vif
from oslo_config import cfg

from os_vif_xenbridge.testing import ports


def become(user):
    # The clone may be closed to that user, so import first what is lazy.
    import concurrent.futures.thread  # noqa: F401

    import os_vif_xenbridge.linux.channel  # noqa: F401

    account = pwd.getpwnam(user)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


def main():
    cfg.CONF(["--config-file", sys.argv[1]])
    os_vif.initialize()
    if sys.argv[3:]:
        become(sys.argv[3])
    print(json.dumps([]), flush=True)
    for line in sys.stdin:
        action, kind, numbers = json.loads(line)
        calls = [getattr(ports.port(n, kind), action) for n in numbers]
        with futures.ThreadPoolExecutor(len(calls)) as pool:
            running = [pool.submit(call) for call in calls]
        errors = [str(f.exception()) for f in running if f.exception()]
        print(json.dumps(errors), flush=True)


if __name__ == "__main__":
    main()

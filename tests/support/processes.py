# SPDX-License-Identifier: Apache-2.0
"""Call the plugin from other processes, as a second nova-compute would."""

import json
import select
import subprocess
import sys

from os_vif_xenbridge.testing import loading

_WORKER = """
import json, os, pwd, sys
if sys.argv[2] == "eventlet":
    import eventlet
    eventlet.monkey_patch()
from concurrent import futures
import os_vif
from oslo_config import cfg
from os_vif_xenbridge.testing import ports

def call(request):
    verb, number, fields = request
    try:
        getattr(ports.port(number, **fields), verb)()
    except os_vif.exception.ExceptionBase as error:
        return str(error.__context__)

cfg.CONF(["--config-file", sys.argv[1]])
os_vif.initialize()
if sys.argv[3]:
    # The checkout may be closed to that user, so import what is lazy now.
    import concurrent.futures.thread, secrets
    from os_vif_xenbridge.linux.privsep import channel, privileged
    account = pwd.getpwnam(sys.argv[3])
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
print("ready", flush=True)
for line in sys.stdin:
    with futures.ThreadPoolExecutor(50) as pool:
        errors = list(pool.map(call, json.loads(line)))
    print(json.dumps(errors), flush=True)
"""


class Worker:
    """Runs each list of calls that it is given all at once."""

    def __init__(self, config_file, threads="native", user=""):
        python = [sys.executable, "-Wignore", "-c", _WORKER]
        self.process = subprocess.Popen(
            [*python, config_file, threads, user],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    @classmethod
    def for_ovs(cls, ovs, threads="native"):
        path = ovs.directory / "worker.conf"
        if not path.exists():
            loading.write_config(path, ovsdb_connection=ovs.connection)
        return cls(path, threads)

    def __enter__(self):
        assert self.process.stdout.readline() == "ready\n"
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()

    def start(self, verb, numbers, **fields):
        calls = [[verb, number, fields] for number in numbers]
        print(json.dumps(calls), file=self.process.stdin, flush=True)

    def has_answered(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def errors(self):
        results = json.loads(self.process.stdout.readline())
        return [error for error in results if error]

    def call(self, verb, numbers, **fields):
        self.start(verb, numbers, **fields)
        assert self.errors() == []

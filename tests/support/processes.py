# SPDX-License-Identifier: Apache-2.0
"""Call the plugin from other processes, as a second nova-compute would."""

import json
import subprocess
import sys

from os_vif_xenbridge.testing import loading

_WORKER = """
import json, sys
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
print("ready", flush=True)
for line in sys.stdin:
    with futures.ThreadPoolExecutor(50) as pool:
        print(json.dumps(list(pool.map(call, json.loads(line)))), flush=True)
"""


class Worker:
    """Runs each list of calls that it is given all at once."""

    def __init__(self, config_file, threads="native"):
        self.process = subprocess.Popen(
            [sys.executable, "-Wignore", "-c", _WORKER, config_file, threads],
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

    def errors(self):
        results = json.loads(self.process.stdout.readline())
        return [error for error in results if error]

    def call(self, verb, numbers, **fields):
        self.start(verb, numbers, **fields)
        assert self.errors() == []

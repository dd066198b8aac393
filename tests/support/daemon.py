# SPDX-License-Identifier: Apache-2.0
"""``xenbridge daemon``, started as systemd would start it."""

import contextlib
import pathlib
import re
import resource
import socket
import tempfile

from prometheus_client import parser

from os_vif_xenbridge.install import units
from os_vif_xenbridge.testing import commands
from tests.support import services

_CAPABILITIES = re.findall(r"CAP_(\w+)", units.packages_unit().text)
_AS_IN_THE_UNIT = (
    *("setpriv", "--no-new-privs", "--bounding-set"),
    ",+".join(["-all", *_CAPABILITIES]).lower(),
)


class Daemon(services.Service):
    """:param xenbridge: a `command.Command`, whose configuration it gets."""

    def __init__(self, xenbridge):
        directory = pathlib.Path(tempfile.mkdtemp())
        self.textfile = directory / "xenbridge.prom"
        self._notify = str(directory / "notify")
        self.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.systemd.bind(self._notify)
        self.systemd.settimeout(60)
        command = [*xenbridge.argv, "daemon", "--textfile", self.textfile]
        python = next(
            n for n, w in enumerate(command) if "bin/python" in str(w)
        )
        command[python:python] = _AS_IN_THE_UNIT
        super().__init__(
            "daemon", directory, command, NOTIFY_SOCKET=self._notify
        )

    def __exit__(self, error, *details):
        self.kill()
        self.systemd.close()
        # pytest shows this if the test has failed.
        print(services.tail(self.log, 30))
        assert error or "Traceback" not in self.log.read_text()

    def start(self):
        super().start()
        self.await_message("READY=1")

    @contextlib.contextmanager
    def without_descriptors(self):
        """It can open no file and no socket, but keeps those that it has."""
        limits = resource.prlimit(self.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(self.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            yield
        finally:
            resource.prlimit(self.pid, resource.RLIMIT_NOFILE, limits)

    def await_message(self, message):
        while self.systemd.recv(100).decode() != message:
            pass

    def await_log(self, text):
        commands.wait_until(lambda: text in self.log.read_text(), text, 90)

    def await_pass(self):
        """Return after a whole pass that began after this call."""
        for _ in range(2):
            self._await_new_metrics()

    def _await_new_metrics(self):
        self.textfile.unlink(missing_ok=True)
        self.wait_for(self.textfile.exists)

    def metric(self, name):
        """Return the samples that are not zero, by their labels' values."""
        self.wait_for(self.textfile.exists)
        return {
            tuple(map(sample.labels.get, sorted(sample.labels))): sample.value
            for family in parser.text_string_to_metric_families(
                self.textfile.read_text()
            )
            for sample in family.samples
            if sample.name == f"xenbridge_{name}" and sample.value
        }

    def codes(self):
        """Return each finding's code, with its severity."""
        return dict(self.metric("findings").keys())

    def await_codes(self, codes):
        try:
            commands.wait_until(lambda: self.codes() == codes, "findings", 60)
        except commands.RigError:
            assert self.codes() == codes

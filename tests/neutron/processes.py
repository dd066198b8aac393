# SPDX-License-Identifier: Apache-2.0
"""Run a cloud's services, and say why when one will not start."""

import contextlib
import os
import signal
import socket
import subprocess
import time

from os_vif_xenbridge.testing import commands, sandbox

START_TIMEOUT = 300


class Service:
    """A process and its children, which keep their files in `directory`."""

    def __init__(self, name, directory, command, **environment):
        self.name = name
        self.log = directory / f"{name}.log"
        self._directory = directory
        self._command = [commands.locate(str(command[0])), *command[1:]]
        self._environment = {"HOME": directory, **environment}
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        sandbox.require_inside()
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._directory,
                env=os.environ | self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self):
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    @contextlib.contextmanager
    def frozen(self):
        """Hold the process up, but not its children."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def run(self):
        """Run a command that ends by itself."""
        with self:
            if self._process.wait(START_TIMEOUT):
                raise self._failure("failed")

    def wait_for(self, is_ready):
        give_up = time.monotonic() + START_TIMEOUT
        while not is_ready():
            if self._process.poll() is not None:
                raise self._failure("ended")
            if time.monotonic() > give_up:
                raise self._failure(f"took over {START_TIMEOUT} s to start")
            time.sleep(0.1)

    def _failure(self, what):
        return commands.RigError(f"{self.name} {what}:\n{tail(self.log)}")


def tail(log, lines=60):
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

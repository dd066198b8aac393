# SPDX-License-Identifier: Apache-2.0
"""Run a cloud's services, and say why when one will not start."""

import contextlib
import os
import pathlib
import signal
import socket
import subprocess
import sys
import time

from os_vif_xenbridge.testing import commands, sandbox

START_TIMEOUT = 300

# Debian's wrapper in /usr/sbin changes user and writes to /var.
_RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"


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

    @property
    def pid(self):
        return self._process.pid

    def stop(self):
        """End it with SIGTERM, and return its exit status."""
        self._process.terminate()
        return self._process.wait(START_TIMEOUT)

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

    def await_log(self, text):
        self.wait_for(lambda: text in self.log.read_text())

    def _failure(self, what):
        return commands.RigError(f"{self.name} {what}:\n{tail(self.log)}")


@contextlib.contextmanager
def database_and_broker(directory, *databases):
    """Run MariaDB, with these databases empty, and RabbitMQ."""
    with (
        _mariadb(directory, databases) as server,
        # Left to start epmd itself, Erlang would detach it.
        Service("epmd", directory, ["epmd"]) as epmd,
    ):
        epmd.wait_for(lambda: is_listening(4369))
        with _rabbitmq(directory) as broker:
            server.wait_for(lambda: is_listening(3306))
            broker.wait_for(lambda: is_listening(5672))
            yield


@contextlib.contextmanager
def database(directory, *databases):
    with _mariadb(directory, databases) as server:
        server.wait_for(lambda: is_listening(3306))
        yield


def _mariadb(directory, databases):
    # Not SQLite: it fails one of two writers at once, and neutron's API
    # and RPC server do not try again.
    data = directory / "mariadb"
    for name in databases:
        (data / name).mkdir(parents=True)
    return Service(
        "mariadb",
        directory,
        [
            *("mariadbd", "--no-defaults", "--user=root"),
            *(f"--datadir={data}", "--socket=socket"),
            *("--bind-address=127.0.0.1", "--skip-grant-tables"),
            "--character-set-server=utf8",
            *("--debug-no-sync", "--innodb-flush-log-at-trx-commit=0"),
        ],
    )


def _rabbitmq(directory):
    home = directory / "rabbitmq"
    home.mkdir()
    # A compute host logs in from another address.
    (home / "rabbitmq.conf").write_text("loopback_users = none\n")
    return Service(
        "rabbitmq",
        directory,
        [_RABBITMQ],
        RABBITMQ_NODENAME="rabbit@localhost",
        RABBITMQ_LOGS="-",
        RABBITMQ_LOG_BASE=home,
        RABBITMQ_MNESIA_BASE=home,
        RABBITMQ_CONF_ENV_FILE=home / "rabbitmq-env.conf",
        RABBITMQ_CONFIG_FILE=home / "rabbitmq.conf",
        RABBITMQ_ADVANCED_CONFIG_FILE=home / "advanced.config",
        RABBITMQ_ENABLED_PLUGINS_FILE=home / "enabled_plugins",
    )


def wsgi_command(module, port):
    server = pathlib.Path(__file__).with_name("wsgi_server.py")
    return [sys.executable, server, module, str(port)]


def tail(log, lines=60):
    """Leave out the rounds that an agent logs every second."""
    logged = log.read_text(errors="replace").splitlines()
    return "\n".join([x for x in logged if "rpc_loop" not in x][-lines:])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

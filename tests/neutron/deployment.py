# SPDX-License-Identifier: Apache-2.0
"""Unmodified neutron on one host, with all that it depends on."""

import contextlib
import pathlib
import sys

from os_vif_xenbridge.testing import openvswitch
from tests.neutron import processes

PHYSICAL_BRIDGE = "br-phys"
BRIDGES = ["br-int", PHYSICAL_BRIDGE]

_HERE = pathlib.Path(__file__).parent
# Debian's wrapper in /usr/sbin changes user and writes to /var.
_RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"
_AGENT_IS_IN_SYNC = "rpc_loop - iteration:1 started"


class Deployment:
    def __init__(self, directory):
        self.directory = directory
        self.ovs = openvswitch.OpenVSwitch(["--remote=ptcp:6640:127.0.0.1"])
        self._overrides = directory / "overrides.conf"
        self.agent = self._neutron("neutron-openvswitch-agent")
        self._override("")

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            start = stack.enter_context
            start(self.ovs).add_bridge(PHYSICAL_BRIDGE)
            database = start(self._mariadb())
            # Left to start epmd itself, Erlang would detach it.
            epmd = start(processes.Service("epmd", self.directory, ["epmd"]))
            epmd.wait_for(lambda: processes.is_listening(4369))
            broker = start(self._rabbitmq())
            database.wait_for(lambda: processes.is_listening(3306))
            self.run("neutron-db-manage", "upgrade", "heads")
            broker.wait_for(lambda: processes.is_listening(5672))
            api = start(self._api_server())
            start(self._neutron("neutron-rpc-server"))
            stack.callback(self.agent.kill)
            self._start_agent()
            api.wait_for(lambda: processes.is_listening(9696))
            yield self

    def run(self, program, *arguments):
        self._neutron(program, *arguments).run()

    @contextlib.contextmanager
    def agent_stopped(self):
        self.agent.kill()
        try:
            yield
        finally:
            self._start_agent()

    def restart_agent(self):
        with self.agent_stopped():
            pass

    def configure_agent(self, overrides):
        """Have the agent run with these lines on top of neutron.conf."""
        if overrides != self._overridden:
            with self.agent_stopped():
                self._override(overrides)

    def _override(self, overrides):
        paste = pathlib.Path(sys.prefix, "etc/neutron/api-paste.ini")
        self._overrides.write_text(
            f"[DEFAULT]\napi_paste_config = {paste}\n{overrides}\n"
        )
        self._overridden = overrides

    def _start_agent(self):
        def syncs():
            return self.agent.log.read_text().count(_AGENT_IS_IN_SYNC)

        self.agent.log.touch()
        before = syncs()
        self.agent.start()
        self.agent.wait_for(lambda: syncs() > before)

    def _config_files(self):
        files = (_HERE / "neutron.conf", self._overrides)
        return [f"--config-file={file}" for file in files]

    def _neutron(self, program, *arguments):
        return processes.Service(
            program,
            self.directory,
            [program, *self._config_files(), *arguments],
            # The agent's ovs-ofctl looks for br-int's socket there.
            OVS_RUNDIR=self.ovs.directory,
        )

    def _api_server(self):
        command = [sys.executable, _HERE / "api_server.py"]
        return processes.Service(
            "neutron-api", self.directory, command + self._config_files()
        )

    def _mariadb(self):
        # Not SQLite: it fails one of two writers at once, and neutron's API
        # and RPC server do not try again.
        data = self.directory / "mariadb"
        (data / "neutron").mkdir(parents=True)
        return processes.Service(
            "mariadb",
            self.directory,
            [
                *("mariadbd", "--no-defaults", "--user=root"),
                *(f"--datadir={data}", "--socket=socket"),
                *("--bind-address=127.0.0.1", "--skip-grant-tables"),
                "--character-set-server=utf8",
                *("--debug-no-sync", "--innodb-flush-log-at-trx-commit=0"),
            ],
        )

    def _rabbitmq(self):
        home = self.directory / "rabbitmq"
        return processes.Service(
            "rabbitmq",
            self.directory,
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

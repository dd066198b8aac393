# SPDX-License-Identifier: Apache-2.0
"""Unmodified neutron on one host, with all that it depends on."""

import contextlib
import pathlib
import sys

from os_vif_xenbridge.testing import openvswitch
from tests.support import services

PHYSICAL_BRIDGE = "br-phys"
BRIDGES = ["br-int", PHYSICAL_BRIDGE]

_HERE = pathlib.Path(__file__).parent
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
            start(services.database_and_broker(self.directory, "neutron"))
            self.run("neutron-db-manage", "upgrade", "heads")
            api = start(self._api_server())
            start(self._neutron("neutron-rpc-server"))
            stack.callback(self.agent.kill)
            self._start_agent()
            api.wait_for(lambda: services.is_listening(9696))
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
        return services.Service(
            program,
            self.directory,
            [program, *self._config_files(), *arguments],
            # The agent's ovs-ofctl looks for br-int's socket there.
            OVS_RUNDIR=self.ovs.directory,
        )

    def _api_server(self):
        command = services.wsgi_command("neutron.wsgi.api", 9696)
        return services.Service(
            "neutron-api", self.directory, command + self._config_files()
        )

# SPDX-License-Identifier: Apache-2.0
"""Unmodified neutron on one host, with all that it depends on."""

import contextlib
import pathlib
import sys

import pymysql

from os_vif_xenbridge.neutron import rights
from os_vif_xenbridge.testing import commands, openvswitch
from tests.neutron import tenants
from tests.neutron.tenants import PHYSICAL_BRIDGE
from tests.ovn import chassis
from tests.support import services

CONTROLLER = "198.18.0.254"
"""Where further hosts reach this one."""
BRIDGES = ["br-int", PHYSICAL_BRIDGE]

_HERE = pathlib.Path(__file__).parent
_AGENT_IS_IN_SYNC = "rpc_loop - iteration:1 started"


class _Deployment:
    def __init__(self, directory, overrides=""):
        self.directory = directory
        self.ovs = openvswitch.OpenVSwitch(["--remote=ptcp:6640:127.0.0.1"])
        self._overrides = directory / "overrides.conf"
        self._override(overrides)

    def run(self, program, *arguments):
        self._neutron(program, *arguments).run()

    def _override(self, overrides):
        paste = pathlib.Path(sys.prefix, "etc/neutron/api-paste.ini")
        policy = self.directory / "policy.yaml"
        policy.write_text(rights.policy(is_pool=True))
        self._overrides.write_text(
            f"[oslo_policy]\npolicy_file = {policy}\n"
            f"[DEFAULT]\napi_paste_config = {paste}\n{overrides}\n"
        )
        self._overridden = overrides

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

    def api_server(self, name="neutron-api", port=9696, *arguments):
        command = services.wsgi_command("neutron.wsgi.api", port)
        return services.Service(
            name,
            self.directory,
            [*command, *self._config_files(), *arguments],
            # The OVN driver handles no event until it knows this number.
            ASGI_WORKERS="1",
        )


class WithAgent(_Deployment):
    """ML2 with the Open vSwitch agent."""

    has_agent = True

    def __init__(self, directory, overrides=""):
        super().__init__(directory, overrides)
        self.agent = self._neutron("neutron-openvswitch-agent")

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            start = stack.enter_context
            start(self.ovs).add_bridge(PHYSICAL_BRIDGE)
            start(services.database_and_broker(self.directory, "neutron"))
            self.run("neutron-db-manage", "upgrade", "heads")
            api = start(self.api_server())
            start(self._neutron("neutron-rpc-server"))
            stack.callback(self.agent.kill)
            self._start_agent()
            api.wait_for(lambda: services.is_listening(9696))
            yield self

    @contextlib.contextmanager
    def agent_stopped(self):
        self.agent.kill()
        try:
            yield
        finally:
            self._start_agent()

    @contextlib.contextmanager
    def rebooted(self):
        """Yield a switch that has kept only its database, and has no agent."""
        with self.agent_stopped():
            with self.ovs.vswitchd.dead(), self.ovs.server.dead():
                pass
            self.ovs.await_vswitchd()
            yield

    @contextlib.contextmanager
    def agent_without_broker(self):
        """Run the stopped agent as after a power cut, before RabbitMQ."""
        with (self.directory / "cut.conf").open("w") as file:
            file.write("[DEFAULT]\ntransport_url = rabbit://127.0.0.1:9/\n")
        program = "neutron-openvswitch-agent"
        with self._neutron(program, f"--config-file={file.name}") as agent:
            agent.wait_for(
                lambda: "NORMAL" in self.ovs.ofctl("dump-flows", "br-int")
            )
            yield

    @contextlib.contextmanager
    def agent_dead(self, host=None):
        """Hold the agent, and skip the wait for ``agent_down_time``."""
        with (host or self).agent.frozen():
            _set_last_heartbeat("'2020-01-01'", host.name if host else "dom0")
            try:
                yield
            finally:
                _set_last_heartbeat("UTC_TIMESTAMP()", "%")

    def agent_for(self, host, overrides=""):
        """Return the agent of a further host, not yet started."""
        own = host.root / "agent.conf"
        own.write_text(
            f"[DEFAULT]\nhost = {host.name}\nstate_path = {host.root}\n"
            f"transport_url = rabbit://guest:guest@{CONTROLLER}:5672/\n"
            f"[oslo_concurrency]\nlock_path = {host.root}\n{overrides}\n"
        )
        return host.service(
            "agent",
            "neutron-openvswitch-agent",
            *(f"--config-file={f}" for f in (_HERE / "neutron.conf", own)),
        )

    def end_tunnels_at(self, address):
        """This deployment has only VLANs."""

    def restart_agent(self):
        with self.agent_stopped():
            pass

    def configure_agent(self, overrides):
        """Have the agent run with these lines on top of neutron.conf."""
        if overrides != self._overridden:
            with self.agent_stopped():
                self._override(overrides)
        is_hybrid = "iptables_hybrid" in overrides
        commands.wait_until(
            lambda: any(
                agent["configurations"]["ovs_hybrid_plug"] == is_hybrid
                for agent in tenants.call("GET", "agents?host=dom0")
            ),
            "the agent to report its firewall",
            120,
        )

    def _start_agent(self):
        def syncs():
            return self.agent.log.read_text().count(_AGENT_IS_IN_SYNC)

        self.agent.log.touch()
        before = syncs()
        self.agent.start()
        self.agent.wait_for(lambda: syncs() > before)


class WithL2Population(WithAgent):
    """The same on VXLAN, where neutron tells each host where a port is."""

    def __init__(self, directory):
        super().__init__(
            directory,
            "[ml2]\ntype_drivers = vlan,vxlan\nproject_network_types = vxlan\n"
            "mechanism_drivers = openvswitch,l2population\n"
            "[ml2_type_vxlan]\nvni_ranges = 1:100\n",
        )

    def agent_for(self, host, overrides=""):
        tunnels = _tunnels_at(host.tunnel_address)
        return super().agent_for(host, f"{overrides}\n{tunnels}")

    def end_tunnels_at(self, address):
        self.configure_agent(_tunnels_at(address))


def _tunnels_at(address):
    return (
        "[agent]\ntunnel_types = vxlan\nl2_population = true\n"
        f"[ovs]\nlocal_ip = {address}\n"
    )


def _set_last_heartbeat(value, hosts):
    with pymysql.connect(
        host="127.0.0.1", user="root", database="neutron", autocommit=True
    ) as database:
        database.query(
            f"UPDATE agents SET heartbeat_timestamp = {value} "
            f"WHERE host LIKE '{hosts}'"
        )


class WithOvn(_Deployment):
    """ML2 with the OVN driver, which needs no message broker."""

    has_agent = False

    def __init__(self, directory):
        super().__init__(
            directory,
            "transport_url = fake:/\n"
            "[ml2]\nmechanism_drivers = ovn\ntype_drivers = vlan,geneve\n"
            "[ml2_type_geneve]\nmax_header_size = 38\nvni_ranges = 1:100\n"
            f"[ovn]\novn_nb_connection = unix:{directory}/nb.sock\n"
            f"ovn_sb_connection = unix:{directory}/sb.sock\n",
        )
        self._ovn = chassis.Ovn(self.ovs, directory)
        self.agent = self._ovn.controller

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            start = stack.enter_context
            start(self.ovs).add_bridge(PHYSICAL_BRIDGE)
            _describe_chassis(self.ovs, "dom0")
            start(self._ovn.running())
            start(services.database(self.directory, "neutron"))
            self.run("neutron-db-manage", "upgrade", "heads")
            api = start(self.api_server())
            api.wait_for(lambda: services.is_listening(9696))
            yield self

    @contextlib.contextmanager
    def agent_dead(self, host=None):
        """Stop ovn-controller as its service does, which tells neutron."""
        agent = (host or self).agent
        directory = host.root if host else self.directory
        control = directory / f"ovn-controller.{agent.pid}.ctl"
        commands.run("ovs-appctl", "-t", control, "exit")
        try:
            yield
        finally:
            agent.kill()
            agent.start()

    def configure_agent(self, overrides):
        commands.wait_until(
            lambda: any(a["alive"] for a in tenants.call("GET", "agents")),
            "neutron to see ovn-controller",
            120,
        )

    def agent_for(self, host, overrides=""):
        """Return the ovn-controller of a further host, not yet started."""
        self._ovn.enrol(host.ovs, host.name, host.tunnel_address)
        _describe_chassis(host.ovs, host.name)
        return host.service(
            "agent",
            *("ovn-controller", "-vsyslog:off", host.ovs.connection),
            OVN_RUNDIR=host.root,
        )

    def end_tunnels_at(self, address):
        self._ovn.enrol(self.ovs, "dom0", address)


def _describe_chassis(ovs, name):
    ovs.vsctl(
        *("set", "Open_vSwitch", ".", f"external_ids:hostname={name}"),
        f"external_ids:ovn-bridge-mappings=physnet:{PHYSICAL_BRIDGE}",
    )

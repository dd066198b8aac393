# SPDX-License-Identifier: Apache-2.0
"""Nova's own functional test base, with os-vif left real."""

import copy
import functools
import itertools
import threading
import uuid

import fixtures
from nova.tests import fixtures as nova_fixtures
from nova.tests.functional.libvirt import base
import os_vif
import pytest

import os_vif_xenbridge
from os_vif_xenbridge.testing import commands
from tests.nova import domains, hypervisors

CONF = base.CONF
ON = "xenbridge.LibvirtDriver"
DRAINING = "xenbridge.DrainingLibvirtDriver"
STOCK = "libvirt.LibvirtDriver"

_octets = itertools.cycle(range(10, 250))


@pytest.mark.usefixtures("with_hypervisors")
class Cloud(base.ServersTestBase):
    """Subclasses choose `kind`: ``ovs``, ``hybrid`` or ``linuxbridge``."""

    kind = "ovs"
    domain_class = domains.Domain
    ADMIN_API = True
    microversion = "2.74"

    def setUp(self):
        real_os_vif = functools.partial(
            nova_fixtures.LibvirtFixture, stub_os_vif=False
        )
        self.patch_in("nova.tests.fixtures.LibvirtFixture", real_os_vif)
        self.patch_in("nova.tests.fixtures.libvirt.Domain", self.domain_class)
        # Here /sys and the privsep helpers are the sandbox's own.
        for guard in ("SysFsPoisonFixture", "PrivsepNoHelperFixture"):
            self.patch_in(f"nova.tests.fixtures.{guard}", fixtures.Fixture)
        super().setUp()
        self.flags(device_detach_timeout=1, group="libvirt")
        for group in ("os_vif_ovs", "os_vif_xenbridge"):
            self.flags(ovsdb_connection=self.alpha.ovs.connection, group=group)
        for group in hypervisors.PRIVSEP_GROUPS:
            if group in CONF:
                self.flags(helper_command="privsep-helper", group=group)
        self._found = self.state()

    def _clear_attrs(self):
        """Nova would delete an attribute that pytest still needs."""

    def patch_in(self, name, value):
        self.useFixture(fixtures.MonkeyPatch(name, value))

    def state(self):
        return [host.state() for host in (self.alpha, self.beta)]

    def _get_connection(self, *args):
        connection = super()._get_connection(*args)
        connection.hypervisor = getattr(self, connection.hostname)
        connection.migrates_to = None
        return connection

    def _wait_for_server_parameter(self, server, wanted, _=None, **kwargs):
        # Nova allows five seconds, too few for a busy machine.
        return super()._wait_for_server_parameter(
            server, wanted, 120, **kwargs
        )

    def start(self, driver, host=None, connection=None):
        """Start nova-compute, or restart it, with a `compute_driver`."""
        host = host or self.alpha
        self.flags(compute_driver=driver)
        os_vif.initialize(reset=True)
        if host.name in self.computes:
            self.restart_compute_service(host.name)
        else:
            self.start_compute(host.name, connection=connection)
        if host.server:
            self._send_os_vif_calls_to(host)

    def restart_changing_nothing(self, driver):
        before = self.state()
        self.start(driver)
        assert self.state() == before
        statuses = {server["status"] for server in self.api.get_servers()}
        assert statuses == {"ACTIVE"}

    def _send_os_vif_calls_to(self, host):
        """Both services share this process, but must not share its os-vif."""
        calling = threading.local()

        def noting_the_caller(method, *args):
            calling.is_remote = True
            try:
                return method(*args)
            finally:
                calling.is_remote = False

        def dispatch(verb, local, *objects):
            if getattr(calling, "is_remote", False):
                return host.call_os_vif(verb, *objects)
            return local(*objects)

        vif_driver = self.computes[host.name].driver.vif_driver
        for verb in ("plug", "unplug"):
            method, local = getattr(vif_driver, verb), getattr(os_vif, verb)
            noted = functools.partial(noting_the_caller, method)
            setattr(vif_driver, verb, noted)
            self.patch_in(
                f"os_vif.{verb}", functools.partial(dispatch, verb, local)
            )

    def connection(self, host):
        return self.computes[host.name].driver._host.get_connection()

    def make_port(self, **details):
        is_ovs = self.kind != "linuxbridge"
        port = copy.deepcopy(self.neutron.port_1)
        port["id"] = str(uuid.uuid4())
        port["mac_address"] = f"fa:16:3e:00:00:{next(_octets):02x}"
        port["binding:vif_type"] = "ovs" if is_ovs else "bridge"
        port["binding:vif_details"] = {
            "port_filter": True,
            "ovs_hybrid_plug": self.kind == "hybrid",
            "datapath_type": "netdev",
            "bridge_name": "br-int" if is_ovs else hypervisors.LINUX_BRIDGE,
            **details,
        }
        self.neutron._ports[port["id"]] = port
        return port

    def boot(self, **details):
        """Return a server on alpha and its port, bound."""
        port = self.make_port(**details)
        server = self._create_server(
            networks=[{"port": port["id"]}], host=self.alpha.name
        )
        self.bind(port)
        return server, port

    def act(self, server, action, body=None, status="ACTIVE"):
        self.api.post_server_action(server["id"], {action: body})
        self._wait_for_server_parameter(
            server, {"status": status, "OS-EXT-STS:task_state": None}
        )

    def hard_reboot(self, server):
        self.act(server, "reboot", {"type": "HARD"})

    def live_migrate(self, server, source, destination, succeeds=True):
        self.connection(source).migrates_to = (
            self.connection(destination) if succeeds else None
        )
        body = {"host": destination.name, "block_migration": "auto"}
        self.act(server, "os-migrateLive", body)
        commands.wait_until(
            lambda: all(
                migration["status"] in ("completed", "failed")
                for migration in self.api.get_migrations()
            ),
            "the migration to end",
        )

    def move(self, server, port, source, destination, *, interim):
        """Migrate a running guest, and see it on the expected wiring."""
        self.live_migrate(server, source, destination)
        self.bind(port, destination)
        self.assert_works(port, destination, interim=interim)
        self.assert_nothing_left_on(source)

    def bind(self, port, host=None):
        """Do what neutron's agent would, given one carrier of the id."""
        if self.kind != "linuxbridge":
            (host or self.alpha).ovs.bind(port["id"], hypervisors.VLAN)

    def nic(self, port, host=None):
        (found,) = (
            domain.nics[port["mac_address"]]
            for domain in self.connection(host or self.alpha)._vms.values()
            if port["mac_address"] in domain.nics
        )
        return found

    def macs_of(self, server):
        domain = self.connection(self.alpha).lookupByUUIDString(server["id"])
        return list(domain.nics)

    def assert_reachable(self, port, host=None):
        peer = hypervisors.OVS_PEER
        if self.kind == "linuxbridge":
            peer = hypervisors.LINUX_BRIDGE_PEER
        device = self.nic(port, host).device
        commands.wait_until(lambda: device.ping(peer) == 3, "three echoes")

    def assert_works(self, port, host=None, *, interim):
        """The port passes traffic, on the one wiring and not the other."""
        host = host or self.alpha
        bridge = os_vif_xenbridge.interim_bridge_name(port["id"])
        source = self.nic(port, host).element.find("source")
        named = None if source is None else source.get("bridge")
        assert (named in (bridge, port["id"])) is interim
        assert (bridge in host.links()) is interim
        if self.kind != "linuxbridge":
            assert len(host.ovs.carriers(port["id"])) == 1
        self.assert_reachable(port, host)

    def events(self, server):
        """Return the last action's events, as a user who is no admin sees."""
        owner = self.api_fixture.api
        owner.microversion = "2.84"
        last, *_ = owner.get_instance_actions(server["id"])
        return owner.get_instance_action_details(
            server["id"], last["request_id"]
        )["events"]

    def assert_owner_reads(self, server, words):
        def found():
            return [
                event
                for event in self.events(server)
                if words in event["event"] and event["result"] == "Error"
            ]

        commands.wait_until(found, f"{words!r} in the action log")
        assert all("details" not in event for event in found())

    def assert_nothing_left_on(self, *hosts):
        found = dict(zip((self.alpha, self.beta), self._found, strict=True))
        for host in hosts or found:
            assert host.state() == found[host]

    def delete(self, *servers):
        for server in servers:
            self._delete_server(server)
        self.assert_nothing_left_on()

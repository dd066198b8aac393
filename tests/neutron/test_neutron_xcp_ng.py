# SPDX-License-Identifier: Apache-2.0
"""The steps of docs/xcp-ng.md, on two members that each have a real agent."""

import contextlib
import pathlib
import re
import shlex

import pytest

from os_vif_xenbridge.testing import certificates, commands
from tests.neutron import tenants
from tests.support import traffic
from tests.support.xapi import fake, members, servers
from tests.support.xapi.database import Refusal

MAC = "06:12:34:56:78:9a"
NEUTRON = "http://127.0.0.1:9696"
PLUG = "plug", "--from-neutron", "--port", "web1", "--wait"
RULES = "table=82"


def has_rule(member):
    # An agent that starts sets the bridge's protocols. OVS then ends each
    # OpenFlow connection.
    with contextlib.suppress(commands.RigError):
        return "icmp" in member.ovs.ofctl("dump-flows", "br-int", RULES)


class Pool:
    """Runs the page's commands, and watches the VM from the network."""

    def __init__(self, xapi, net):
        self.xapi = xapi
        self.peer = net.remote_peer()
        self.members = {}
        self.vm = xapi.add_vm("web1")
        xapi.add_vif(self.vm, xapi.add_network("other0"), 0, MAC)
        blocks = re.findall(
            r"(?ms)^```sh\n(.*?)^```", members.PAGE.read_text()
        )
        # The first two set a member up, as `members.Member` does.
        self.blocks = blocks[2:]

    def next_block(self, member):
        """Run the page's next commands, and return what they print."""
        lines = self.blocks.pop(0).splitlines()
        return [self._run(member, *shlex.split(line)) for line in lines]

    def _run(self, member, program, *arguments):
        if program == "xenbridge":
            return member.xenbridge(*arguments).stdout
        if program == "openstack":
            return commands.run(
                program, f"--os-endpoint={NEUTRON}", *arguments
            )
        verb, *pairs = arguments
        named = dict(pair.split("=") for pair in pairs)
        (vm,) = self.xapi.vms.having(name_label=named["vm"])
        act, key = {
            "vm-start": (self.xapi.start, "on"),
            "vm-migrate": (self.xapi.migrate, "host"),
        }[verb]
        return act(vm, self.members[named[key]].ref)

    @property
    def port(self):
        (found,) = tenants.call("GET", "ports?name=web1")
        return found

    @property
    def endpoint(self):
        return traffic.Endpoint(MAC, self.port["fixed_ips"][0]["ip_address"])

    def devices(self, member):
        """Yield the vif and the tap, each in turn with the VM's address."""
        devices = member.dom0.devices(MAC)
        assert len(devices) == 2
        for device in devices:
            device.use(self.endpoint.address)
            yield device
            device.disuse()

    def assert_only_pings_get_in(self, member):
        vm, peer = self.endpoint, self.peer
        # The agent sets a port's VLAN a moment before its rules.
        commands.wait_until(lambda: has_rule(member), "the group's rule", 120)
        forged = traffic.Endpoint(MAC, traffic.FORGED_ADDRESS)
        for device in self.devices(member):
            traffic.await_ping(device, peer)
            traffic.await_ping(peer, vm)
            passed = traffic.arrivals(
                peer, device, udp=traffic.udp(peer, vm)
            ) | traffic.arrivals(
                device,
                peer,
                control=traffic.udp(vm, peer),
                forged=traffic.udp(forged, peer),
            )
            assert not passed


@pytest.fixture
def roles(proxy):
    """The roles of our credentials, which keystone would tell neutron."""
    roles = {"admin", "service"}

    class Handler(proxy.RequestHandlerClass):
        def _forward(self, body=None):
            self.headers["X-Roles"] = ",".join(roles)
            return super()._forward(body)

        def do_PUT(self):
            size = int(self.headers["Content-Length"] or 0)
            self._reply(*self._forward(self.rfile.read(size)))

        do_POST = do_DELETE = do_PUT

    proxy.RequestHandlerClass = Handler
    return roles


@pytest.fixture
def pool(ovs, make_network, roles, tmp_path):
    xapi = fake.FakeXapi()
    both = [members.Member(xapi, number, tmp_path) for number in (1, 2)]
    pool = Pool(xapi, make_network(name="tenants"))
    shared = [pathlib.Path(__file__).with_name("neutron.conf")]
    authority = certificates.Authority(tmp_path)
    with contextlib.ExitStack() as stack:
        options = stack.enter_context(
            servers.https(xapi, xapi.coordinator, authority)
        )
        stack.callback(forget, pool)
        for member in both:
            stack.enter_context(member.running(shared, options))
            ovs.vsctl("add-port", tenants.PHYSICAL_BRIDGE, member.cable)
            stack.callback(ovs.vsctl, "del-port", member.cable)
            pool.members[member.name] = member
        for member in both:
            member.await_agent()
        yield pool


def forget(pool):
    """Free the page's names, and remove the members' agents."""
    for path, name in (("ports", "web1"), ("security-groups", "web")):
        for found in tenants.call("GET", f"{path}?name={name}"):
            tenants.call("DELETE", f"{path}/{found['id']}")
    for found in tenants.call("GET", "networks?name=tenants"):
        tenants.call(
            "PUT", f"networks/{found['id']}", {"network": {"name": ""}}
        )
    for host in pool.members:
        for found in tenants.call("GET", f"agents?host={host}"):
            tenants.call("DELETE", f"agents/{found['id']}")


def follow_the_page(pool):
    xapi, (xcp1, xcp2) = pool.xapi, pool.members.values()
    xapi.start(pool.vm, xcp1.ref)

    pool.next_block(xcp1)
    for device in pool.devices(xcp1):
        traffic.await_ping(device, pool.peer)
        assert pool.peer.ping(pool.endpoint.address) == 0
    pool.next_block(xcp1)
    pool.assert_only_pings_get_in(xcp1)

    xapi.reboot(pool.vm)
    pool.assert_only_pings_get_in(xcp1)

    xcp1.crash()
    xapi.reboot_host(xcp1.ref)
    clone = xapi.clone(pool.vm, "copy")
    with pytest.raises(Refusal, match="BRIDGE_NOT_AVAILABLE"):
        xapi.start(pool.vm, xcp1.ref)
    xcp1.boot()
    xcp1.daemon.await_log("plugged again")
    pool.next_block(xcp1)
    pool.assert_only_pings_get_in(xcp1)
    assert xapi.vms[clone]["VIFs"] == []

    with pytest.raises(Refusal, match="BRIDGE_NOT_AVAILABLE"):
        xapi.migrate(pool.vm, xcp2.ref)
    xcp1.daemon.await_pass()
    # The VM must not need the daemon to have its network on the new member.
    with xcp2.daemon.frozen():
        pool.next_block(xcp2)
        pool.assert_only_pings_get_in(xcp2)
        assert pool.port["binding:host_id"] == "xcp1"
    xcp1.daemon.await_log("unplugged after its move")
    assert sorted(xcp1.ovs.bridges()) == ["br-int", "xenbr1"]
    port = pool.port
    assert port["binding:host_id"] == "xcp2"
    assert port["device_owner"] == "compute:xen"
    pool.assert_only_pings_get_in(xcp2)

    listed, found = pool.next_block(xcp2)
    assert re.search(rf"{port['id']}.*active.*web1", listed)
    assert port["id"] not in found
    for member in (xcp1, xcp2):
        member.daemon.await_codes({})
    assert pool.blocks == []


def test_a_vm_stays_behind_its_group(pool):
    follow_the_page(pool)


def test_further_moves(pool, roles):
    follow_the_page(pool)
    xapi, (xcp1, xcp2), port = pool.xapi, pool.members.values(), pool.port
    xcp1.xenbridge(*PLUG)
    xcp2.xenbridge(*PLUG)  # Cancels that move.
    assert pool.port["binding:profile"] == {}

    # Without this role, neutron wires the port only after the move.
    roles.remove("service")
    xcp1.xenbridge(*PLUG)
    assert pool.port["binding:profile"] == {}
    pool.assert_only_pings_get_in(xcp2)
    xapi.migrate(pool.vm, xcp1.ref)
    xcp2.daemon.await_log("unplugged after its move")
    pool.assert_only_pings_get_in(xcp1)

    # A host outside the pool may have been given the port on purpose.
    outside = {"port": {"binding:host_id": "dom0"}}
    tenants.call("PUT", f"ports/{port['id']}", outside)
    assert "is bound to dom0" in xcp1.xenbridge.error(*PLUG, status=1)
    xcp1.daemon.kill()
    xcp1.daemon.start()
    xcp1.daemon.await_log("but is bound to dom0")
    assert pool.port["binding:host_id"] == "dom0"

# SPDX-License-Identifier: Apache-2.0
"""Convert a pool that release 2.0 has set up, by that release's own page."""

import contextlib
import os
import pathlib
import re
import sys

import pytest

from os_vif_xenbridge.testing import certificates, commands
from tests.neutron import tenants
from tests.neutron.pool import members, rig, watching
from tests.support import services
from tests.support.xapi import servers

RELEASE = pathlib.Path(os.environ["XENBRIDGE_RELEASES"], "2.0.0")
FAIL_MODE = "vswitch-controller-fail-mode"
SETUP = "pool", "setup", "192.0.2.11", "--physnet", "physnet=xenbr1"


def old_file(name):
    page = (RELEASE / "docs/xcp-ng.md").read_text()
    return re.search(rf"(?ms)^# \S+/{name}\n(.*?)^```", page)[1]


@contextlib.contextmanager
def old_agent(member):
    """It runs in dom0's network, which does what its SSH link did."""
    options = member.root / "agent.ini"
    options.write_text(
        f"{old_file('openvswitch_agent.ini')}[DEFAULT]\ntransport_url = "
        f"rabbit://guest:guest@{members.CONTROL_MACHINE}:5672/\n"
        f"[ovs]\novsdb_connection = {member.ovs.connection}\n"
    )
    files = "/etc/neutron/neutron.conf", options
    agent = services.Service(
        "agent",
        member.root,
        ["neutron-openvswitch-agent", *(f"--config-file={f}" for f in files)],
        OVS_RUNDIR=member.ovs.directory,
    )
    with member.ovs.namespace.entered():
        agent.start()
    try:
        agent.await_log("rpc_loop - iteration:1 started")
        yield
    finally:
        agent.kill()


def plug_as_2_0(pool, member, name):
    authority = certificates.Authority(member.root)
    # The rig reaches only loopback by HTTPS.
    pool.xapi.hosts[member.ref]["address"] = "127.0.0.1"
    with servers.https(pool.xapi, member.ref, authority) as options:
        pool.xapi.hosts[member.ref]["address"] = member.address
        del options["xenapi_host"]
        options["ovsdb_connection"] = member.ovs.connection
        config = member.root / "xenbridge.conf"
        lines = (f"{key} = {value}\n" for key, value in options.items())
        config.write_text(old_file("xenbridge.conf") + "".join(lines))
        services.Service(
            "plug",
            member.root,
            [
                *(sys.executable, "-m", "os_vif_xenbridge.cli"),
                *(f"--config-file={config}", "--os-cloud=cloud", "plug"),
                *("--from-neutron", "--port", name, "--name", name, "--wait"),
            ],
            PYTHONPATH=RELEASE,
        ).run()


@pytest.fixture
def old(bare_pool, group):
    pool = bare_pool
    net = rig.Network(pool.switch, "converted", 1600)
    member = pool.add_member()
    pool.switch.vsctl("del-port", "xcp1-eth0")
    member.plug_cable("eth1")
    (spare,) = pool.xapi.networks.having(bridge="xenbr1")
    pool.api.network.add_to_other_config(spare, FAIL_MODE, "secure")
    (found,) = tenants.call("GET", "security-groups?name=test")
    port = tenants.create(
        "ports",
        "port",
        network_id=net.id,
        name="old",
        security_groups=[found["id"]],
    )
    return pool, net, member, spare, port


def test_a_running_vm_keeps_its_port_and_its_group(old):
    pool, net, member, spare, port = old
    vm, bridge = pool.new_vm("old"), f"xbr{port['id'][:11]}"
    own = tenants.as_nova_sees(port)
    password = f"{members.PASSWORD}\n"
    with watching.Watch(pool, vm, net.peer, endpoint=own) as watched:
        with old_agent(member):
            plug_as_2_0(pool, member, "old")
            # That release returned before the firewall was there.
            tenants.await_status("ACTIVE", own)
            vm.start(member)
            watched.await_open()
            snapshot = pool.api.VM.snapshot(vm.ref, "before")
            refusal = pool.xenbridge.error(*SETUP, stdin=password, status=1)
            assert "still has its agent of release 2.0" in refusal
            watched.await_open()
        commands.wait_until(lambda: not rig.has_agent(member), "its end")

        assert "converted" in pool.xenbridge(*SETUP).stdout

        def await_conversion():
            waiting = pool.waiting_network(net)
            vifs = pool.xapi.vifs
            commands.wait_until(
                lambda: (
                    (vifs[vm.vif]["network"], vifs[vm.vif]["other_config"])
                    == (waiting, {})
                ),
                "the NIC to move",
                60,
            )

        await_conversion()
        pool.await_status()
        watched.await_open()
        assert {
            member.ovs.vsctl("port-to-br", d.name) for d in vm.devices
        } == {bridge}

        pool.api.VM.revert(snapshot)
        vm.start(member)
        await_conversion()
        watched.await_open()

    now = vm.port
    assert (now["id"], now["binding:host_id"]) == (port["id"], "xcp1")
    assert now["security_groups"] == port["security_groups"]
    assert member.ovs.vsctl("get-fail-mode", "xenbr1") == "standalone"
    assert member.ovs.ports("xenbr1") == ["eth1", "xbp0d"]
    assert FAIL_MODE not in pool.xapi.networks[spare]["other_config"]
    assert pool.xenbridge.codes() == {}

    assert pool.xapi.networks.having(bridge=bridge)
    pool.api.VM.destroy(snapshot)
    commands.wait_until(
        lambda: not pool.xapi.networks.having(bridge=bridge), "its end"
    )
    assert member.has_bridge(bridge)

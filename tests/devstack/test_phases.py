# SPDX-License-Identifier: Apache-2.0
"""The devstack plugin's phases, under errexit and xtrace."""

import json
import re

import pytest
import yaml

from os_vif_xenbridge.testing import (
    certificates,
    commands,
    guests,
    openvswitch,
    ports,
)
from tests.nova import installs
from tests.support.xapi import dom0, fake, servers

CONFIGURE = "stack post-config"
STACK = (
    *("stack pre-install", "stack install", CONFIGURE),
    *("stack extra", "stack test-config", "stack of-some-later-devstack"),
)
ADAPT_OPTIONS_TO_XEN = """
import sys, nova.conf
from os_vif_xenbridge.nova.xen import options
nova.conf.CONF(["--config-file", sys.argv[1]])
options.adapt()
print(nova.conf.CONF.compute_driver)
"""
KINDS = ("ovs", "hybrid", "linuxbridge")
WARNING = re.compile(r"^\[WARNING\] .* wiring may remain", re.MULTILINE)


@pytest.fixture
def ovs(network):
    """Listens where devstack's does, in this test's own network."""
    with openvswitch.OpenVSwitch(["--remote=ptcp:6640:127.0.0.1"]) as switch:
        switch.add_integration_bridge()
        yield switch


def state(ovs):
    links = json.loads(commands.run("ip", "-json", "link"))
    return ovs.configuration(), {link["ifname"] for link in links}


@pytest.mark.timeout(900)
def test_stack_plug_unstack_and_clean_each_twice(node, ovs):
    peer = guests.neighbour(ovs, 7, "10.0.0.1")
    commands.run("ip", "link", "add", "brq-test", "up", "type", "bridge")
    # Named like an interim bridge, but not ours.
    ovs.add_bridge("xbr00000000-00")
    before = state(ovs)

    node.run(*STACK)
    configured = node.nova_conf.read_text()
    node.run(*STACK)
    assert node.nova_conf.read_text() == configured

    assert node.start_nova_compute(*KINDS) == "os_vif_xenbridge.nova.libvirt"
    port = ports.port(1)
    ovs.bind(port.id, 7)
    nic = guests.XenNic(1, port.mac, "10.0.0.5")
    nic.attach(ovs, port.bridge)
    assert nic.ping(peer.address) == 3
    nic.destroy(ovs)

    for phase in ("unstack", "unstack", "clean", "clean"):
        assert not WARNING.search(node.run(phase))
        assert state(ovs) == before


@pytest.mark.parametrize("phase", ["unstack", "clean"])
def test_teardown_uses_nova_computes_file_and_spares_no_guest(
    node, ovs, phase
):
    before = ovs.configuration()
    node.run(CONFIGURE)
    node.start_nova_compute("ovs")
    port = ports.port(1)
    guests.XenNic(1, port.mac, "10.0.0.5").attach(ovs, port.bridge)
    node.run(CONFIGURE, XENBRIDGE_OVSDB_CONNECTION=f"{ovs.connection}.absent")

    node.run(phase)
    assert ovs.configuration() == before


def test_teardown_goes_on_without_open_vswitch(node, tmp_path):
    node.run(CONFIGURE, XENBRIDGE_OVSDB_CONNECTION=f"unix:{tmp_path}/absent")
    text = node.nova_conf.read_text()
    node.nova_conf.write_text(text + "[os_vif_xenbridge]\ntimeout = 1\n")
    assert len(WARNING.findall(node.run("unstack", "clean"))) == 2


def test_teardown_of_a_stack_that_failed_early_does_nothing(node, tmp_path):
    assert "unplug --all" not in node.run("unstack", "clean")
    node.run(CONFIGURE)
    uninstalled = node.run("unstack", "clean", NOVA_BIN_DIR=tmp_path)
    assert "unplug --all" not in uninstalled
    node.nova_conf.unlink()
    assert "unplug --all" not in node.run("unstack", "clean")


def test_node_without_nova_compute_is_left_alone(node):
    before = node.nova_conf.read_text()
    trace = node.run(*STACK, "unstack", "clean", ENABLED_SERVICES="n-api")
    assert node.nova_conf.read_text() == before
    assert "setup_develop" not in trace


@pytest.mark.parametrize(
    ("variables", "driver"),
    [
        ({}, "xenbridge.LibvirtDriver"),
        ({"XENBRIDGE_COMPUTE_DRIVER": "other.Driver"}, "other.Driver"),
        ({"XENBRIDGE_COMPUTE_DRIVER": ""}, "libvirt.LibvirtDriver"),
        ({"VIRT_DRIVER": "out-of-tree"}, "libvirt.LibvirtDriver"),
    ],
)
def test_compute_driver(node, variables, driver):
    node.run(CONFIGURE, **variables)
    assert node.options().compute_driver == driver


def test_xen_driver_is_selected_with_options_that_it_accepts(node):
    with node.nova_conf.open("a") as file:
        file.write(
            "[libvirt]\nvirt_type = kvm\ncpu_mode = custom\n"
            "cpu_model = Nehalem\ncpu_models = Nehalem\n"
        )
    with pytest.raises(AssertionError, match="virt_type"):
        node.run_python(ADAPT_OPTIONS_TO_XEN)
    node.run(CONFIGURE, XENBRIDGE_COMPUTE_DRIVER="xenbridge.XenDriver")
    assert node.run_python(ADAPT_OPTIONS_TO_XEN) == "xenbridge.XenDriver"


def test_ovsdb_is_where_devstack_put_it(node):
    node.run(CONFIGURE, OVSDB_SERVER_LOCAL_HOST="[::1]")
    options = node.options().os_vif_xenbridge
    assert options.ovsdb_connection == "tcp:[::1]:6640"
    assert options.xenapi_url is None


@pytest.mark.parametrize(
    "password",
    [
        "hunter2",
        "$hunter2 ${x} $$ \\$ \\\\$ $",
        "  hunter2  * & \\1 \\n / ; # % \\",
        '"hunter2"',
        "'hunter2' `é` $(x)",
    ],
)
def test_password_arrives_whole_and_is_never_traced(node, password):
    trace = node.run(CONFIGURE, CONFIGURE, XENBRIDGE_XENAPI_PASSWORD=password)
    assert node.options().os_vif_xenbridge.xenapi_password == password
    assert node.nova_conf.read_text().count("xenapi_password") == 1
    assert "hunter2" not in trace


def test_password_of_two_lines_stops_the_stack(node):
    done = node.attempt(CONFIGURE, XENBRIDGE_XENAPI_PASSWORD="hunter2\n[x]")
    assert done.returncode == 1
    assert "XENBRIDGE_XENAPI_PASSWORD holds a line break" in done.stdout
    assert "hunter2" not in done.stdout + node.nova_conf.read_text()


def test_plug_and_unstack_through_xapi(node, ovs, tmp_path):
    xapi = fake.FakeXapi()
    xapi.users = {"nova": (fake.PASSWORD, "pool-admin")}
    host = xapi.add_host("dom0", dom0.Dom0(ovs))
    instance = ports.port(1).instance
    xapi.add_vm(instance.name, instance.uuid)
    before = ovs.configuration()

    with servers.https(xapi, host, certificates.Authority(tmp_path)) as given:
        variables = {f"XENBRIDGE_{k.upper()}": v for k, v in given.items()}
        variables["XENBRIDGE_XENAPI_USERNAME"] = "nova"
        trace = node.run(CONFIGURE, **variables)
        node.start_nova_compute("ovs")
        assert (len(xapi.networks), len(xapi.vifs)) == (1, 1)
        trace += node.run("unstack", **variables)

    assert (len(xapi.networks), len(xapi.vifs)) == (0, 0)
    assert ovs.configuration() == before
    assert fake.PASSWORD not in trace


def test_sample_and_zuul_jobs_name_this_plugin_and_its_variables():
    settings = (installs.TOP / "devstack/settings").read_text()
    (name,) = re.findall(r"^define_plugin (\S+)", settings, re.MULTILINE)
    sample = (installs.TOP / "devstack/local.conf.sample").read_text()
    assert f"\nenable_plugin {name} " in sample
    for variable in re.findall(r"XENBRIDGE_\w+", sample):
        assert variable in settings

    *jobs, project = yaml.safe_load((installs.TOP / ".zuul.yaml").read_text())
    assert name in jobs[0]["job"]["vars"]["devstack_plugins"]
    checked = project["project"]["check"]["jobs"]
    ours = [job for job in checked if not job.startswith("openstack-tox-")]
    assert sorted(ours) == sorted(each["job"]["name"] for each in jobs)

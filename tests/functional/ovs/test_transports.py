# SPDX-License-Identifier: Apache-2.0
"""OVSDB over TCP and TLS."""

import os
import re
import resource
import socket
import threading
import time

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import (
    certificates,
    loading,
    namespaces,
    openvswitch,
    ports,
)
from tests.support import processes

SSL = "ssl:127.0.0.1:6641"


@pytest.fixture
def authority(tmp_path):
    return certificates.Authority(tmp_path)


@pytest.fixture
def ovs(network, authority):
    cert, key = authority.issue("dom0")
    options = [
        *("--remote=ptcp:6640:127.0.0.1", "--remote=pssl:6641:127.0.0.1"),
        "--remote=db:Open_vSwitch,Open_vSwitch,manager_options",
        *(f"--certificate={cert}", f"--private-key={key}"),
        f"--ca-cert={authority.ca_file}",
    ]
    with openvswitch.OpenVSwitch(options) as switch:
        switch.add_integration_bridge()
        yield switch


@pytest.fixture
def tls(authority):
    cert, key = authority.issue("compute")
    return {
        "ovsdb_connection": SSL,
        "ovsdb_ca_file": authority.ca_file,
        "ovsdb_cert_file": cert,
        "ovsdb_key_file": key,
    }


def test_tls(plugin, tls, port, unchanged, ovs, quiet):
    plugin(**tls)
    with unchanged():
        port.plug()
        assert port.bridge in ovs.bridges()
        time.sleep(0.6)  # An idle poll must not upset the session.
        port.unplug()


def test_each_way_to_get_tls_wrong(plugin, tls, port, fails, tmp_path):
    outsider = certificates.Authority(tmp_path)
    cert, key = outsider.issue("compute")
    option, down = exceptions.InvalidOptionError, exceptions.UnavailableError
    for change, kind, text in (
        ({"ovsdb_ca_file": outsider.ca_file}, down, "certificate verify"),
        ({"ovsdb_cert_file": cert, "ovsdb_key_file": key}, down, "unknown ca"),
        ({"ovsdb_ca_file": "/absent"}, option, "ovsdb_ca_file: /absent"),
        ({"ovsdb_key_file": key}, option, "ovsdb_key_file.*mismatch"),
        ({"ovsdb_key_file": None}, option, "ovsdb_key_file: must be set"),
    ):
        plugin(**tls | change)
        with fails(kind, text):
            port.plug()


def test_a_server_that_is_not_ovsdb(plugin, port, fails):
    with socket.create_server(("127.0.0.1", 22)) as listener:

        def greet():
            with listener.accept()[0] as client:
                client.sendall(b"SSH-2.0-OpenSSH\r\n")
                client.recv(1000)

        threading.Thread(target=greet).start()
        plugin(ovsdb_connection="tcp:127.0.0.1:22")
        with fails(exceptions.UnavailableError, ":22 does not speak OVSDB"):
            port.plug()


def test_an_idle_connection_outlives_the_probe(ovs, plugin, port):
    """Bug 1929446."""
    ovs.vsctl(
        *("--id=@m", "create", "Manager", 'target="ptcp:6642:127.0.0.1"'),
        *("inactivity_probe=2000", "--", "set", "Open_vSwitch", "."),
        "manager_options=@m",
    )
    plugin(ovsdb_connection="tcp:127.0.0.1:6642")
    ovs.server.appctl("vlog/set", "reconnect:file:dbg")
    port.unplug()
    time.sleep(5)
    port.unplug()
    log = (ovs.directory / "ovsdb-server.log").read_text()
    assert (
        len(set(re.findall(r"(tcp:\S+): idle .* inactivity probe", log))) == 1
    )
    assert "no response to inactivity probe" not in log


def test_a_descriptor_above_1023(ovs, port):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1024)]
    try:
        port.plug()
    finally:
        for descriptor in held:
            os.close(descriptor)
    assert port.bridge in ovs.bridges()


def test_beside_os_vifs_own_plugin_on_another_server(ovs, tmp_path):
    """ovsdbapp keeps one connection for all the instances of a class."""
    with openvswitch.OpenVSwitch(namespace=namespaces.Namespace()) as ours:
        ours.add_integration_bridge()
        conf = loading.write_config(
            tmp_path / "nova.conf", ovsdb_connection=ours.connection
        )
        # By default it uses the TCP listener of `ovs`. With no MTU to set,
        # it starts no privsep helper.
        with conf.open("a") as file:
            file.write("[os_vif_ovs]\nnetwork_device_mtu = 0\n")
        theirs = {"create_port": True, "datapath_type": "netdev", "mtu": None}
        with processes.Worker(conf) as nova:
            nova.call("plug", [1])
            nova.call("plug", [2], plugin="ovs", **theirs)
            nova.call("plug", [3])
        found = [
            [len(switch.carriers(ports.port(n).id)) for n in (1, 2, 3)]
            for switch in (ours, ovs)
        ]
    assert found == [[1, 0, 1], [0, 1, 0]]


def test_a_server_with_only_xcp_ngs_ciphers(
    network, load_plugin, tmp_path, fails
):
    authority = certificates.Authority(tmp_path, rsa=True)
    cert, key = authority.issue("dom0")
    server = [
        *("--remote=pssl:6641:127.0.0.1", f"--ca-cert={authority.ca_file}"),
        *(f"--certificate={cert}", f"--private-key={key}"),
        *("--ssl-protocols=TLSv1.2", "--ssl-ciphers=AES128-GCM-SHA256"),
    ]
    options = {
        "ovsdb_connection": SSL,
        "ovsdb_ca_file": authority.ca_file,
        "ovsdb_cert_file": cert,
        "ovsdb_key_file": key,
    }
    port = ports.port()
    with openvswitch.OpenVSwitch(server) as ovs:
        ovs.add_integration_bridge()
        load_plugin(**options)
        with fails(exceptions.UnavailableError, "see ovsdb_tls_ciphers"):
            port.plug()
        load_plugin(**options, ovsdb_tls_ciphers="AES-128")
        with fails(exceptions.InvalidOptionError, "names no cipher"):
            port.plug()
        load_plugin(**options, ovsdb_tls_ciphers="AES128-GCM-SHA256")
        port.plug()
        assert port.bridge in ovs.bridges()

# SPDX-License-Identifier: Apache-2.0
"""The real XenAPI client, over real sockets."""

import contextlib
import logging
import socket
import threading
import time
import traceback
import types

import os_vif.exception
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.testing import (
    certificates,
    commands,
    loading,
    openvswitch,
    ports,
)
from os_vif_xenbridge.xapi.backend import XapiBackend
from tests.support import processes
from tests.support.xapi import fake, servers

LOGIN = "session.login_with_password"


@pytest.fixture
def host(xapi):
    """A member with no Open vSwitch."""
    return xapi.add_host("paper")


@pytest.fixture
def options(pool, host):
    return pool.serve(host)


def connect(**options):
    return contextlib.closing(XapiBackend(loading.settings(**options)))


def probe(seconds=60, **options):
    with connect(**options) as pool:
        return pool.probe(Deadline.after(seconds)).split()[-2]


def test_the_certificate_is_verified(xapi, options, tmp_path):
    assert probe(**options) == "paper"
    xapi.calls.clear()
    for ca_file in (None, certificates.Authority(tmp_path).ca_file):
        with pytest.raises(exceptions.UnavailableError, match="verify failed"):
            probe(**options | {"xenapi_ca_file": ca_file})
    with pytest.raises(exceptions.InvalidOptionError, match="ca_file: cannot"):
        probe(**options | {"xenapi_ca_file": f"{tmp_path}/absent"})
    assert xapi.calls == []
    insecure = {"xenapi_ca_file": None, "xenapi_insecure": True}
    assert probe(**options | insecure) == "paper"


def test_a_certificate_for_another_address(xapi, host, authority):
    files = authority.issue("dom0.example")
    issuer = types.SimpleNamespace(
        ca_file=authority.ca_file, issue=lambda _: files
    )
    with (
        servers.https(xapi, host, issuer) as options,
        pytest.raises(exceptions.UnavailableError, match="address mismatch"),
    ):
        probe(**options)


def test_the_documented_setup(xapi, authority, load_plugin, port, tmp_path):
    """One self-signed certificate serves XAPI and OVSDB, as on XCP-ng."""
    cert, key = f"{tmp_path}/host.pem", f"{tmp_path}/host.key"
    commands.run(
        *("openssl", "req", "-x509", "-subj", "/CN=dom0", "-noenc"),
        *("-newkey", "rsa:2048", "-out", cert, "-keyout", key),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
        *("-addext", "basicConstraints=CA:FALSE"),
    )
    itself = types.SimpleNamespace(ca_file=cert, issue=lambda _: (cert, key))
    pssl = ["--remote=pssl:6640:127.0.0.1", f"--ca-cert={authority.ca_file}"]
    pssl += [f"--certificate={cert}", f"--private-key={key}"]
    client_cert, client_key = authority.issue("compute")
    with (
        openvswitch.OpenVSwitch(pssl) as ovs,
        servers.https(xapi, xapi.add_host("dom0"), itself) as options,
    ):
        ovs.add_integration_bridge()
        load_plugin(
            ovsdb_connection="ssl:127.0.0.1:6640",
            ovsdb_ca_file=cert,
            ovsdb_cert_file=client_cert,
            ovsdb_key_file=client_key,
            **options,
        )
        port.plug()
        assert port.bridge in ovs.bridges()
        assert xapi.networks.having(bridge=port.bridge)


def test_in_dom0_the_socket_needs_no_other_option(
    xapi, here, running, router, tmp_path
):
    xapi.add_host("other")
    second = ports.port(2, vm=1)
    with servers.unix(xapi, here.ref, tmp_path / "under_score") as options:
        here.options = {"ovsdb_connection": here.ovs.connection, **options}
        here.plug(second)
        assert here.working(second, router) == ["vif1.1"]
        here.unplug(second)
    assert len(xapi.vifs) == 1


def test_a_coordinator_that_dies_is_replaced(xapi, pool, host, authority):
    member = xapi.add_host("member")
    options, deadline = pool.serve(member), Deadline.after(60)
    tcp_port = int(options["xenapi_url"].rpartition(":")[2])
    with connect(**options) as client:
        with servers.https(xapi, host, authority, tcp_port):
            assert "host is member " in client.probe(deadline)
        xapi.coordinator = member
        assert "host is member " in client.probe(deadline)


def test_xapi_down_and_up_again(xapi, host, authority):
    deadline = Deadline.after(60)
    with contextlib.ExitStack() as stack:
        with servers.https(xapi, host, authority) as options:
            client = stack.enter_context(connect(**options))
            client.probe(deadline)
        url = options["xenapi_url"]
        with pytest.raises(exceptions.UnavailableError, match=url):
            client.probe(deadline)
        xapi.sessions.clear()
        with servers.https(xapi, host, authority, int(url.split(":")[2])):
            assert "host is paper " in client.probe(deadline)


@pytest.mark.parametrize("method", ["network.create", "VIF.create"])
def test_a_create_that_is_sent_twice(xapi, here, vm, port, router, method):
    def lose_first_reply(name, carry_out):
        value = carry_out()
        if name == method and xapi.calls.count(method) == 1:
            raise ConnectionResetError
        return value

    xapi.start(vm, here.ref)
    xapi.intercept = lose_first_reply
    here.plug(port)
    assert xapi.calls.count(method) == 2
    assert (len(xapi.networks), len(xapi.vifs)) == (1, 1)
    assert here.working(port, router) == ["vif1.0"]


@pytest.fixture
def stall(xapi):
    """Leave one method unanswered until the test has ended."""
    ended = threading.Event()

    def arm(method):
        def intercept(name, carry_out):
            if name != method:
                return carry_out()
            ended.wait()
            raise ConnectionResetError

        xapi.intercept = intercept

    yield arm
    ended.set()


@pytest.mark.parametrize("method", [LOGIN, "host.get_record"])
def test_a_call_that_is_never_answered(options, stall, method):
    stall(method)
    name = method.replace(LOGIN, "login")
    with pytest.raises(exceptions.TimedOutError, match=f"answer {name}"):
        probe(4, **options)


def test_a_hot_plug_that_hangs_is_undone(xapi, here, vm, port, stall):
    xapi.start(vm, here.ref)
    here.options["timeout"] = 15
    stall("VIF.plug")
    with pytest.raises(os_vif.exception.PlugException, match="plug in time"):
        here.plug(port)
    assert here.is_bare()
    assert (xapi.vifs, xapi.networks) == ({}, {})


def test_a_guest_that_never_lets_go(xapi, here, running, port, stall):
    here.options["timeout"] = 10
    stall("VIF.unplug")
    here.unplug(port)
    assert here.is_bare()
    assert (xapi.vifs, xapi.networks) == ({}, {})


@pytest.fixture
def impostor(tmp_path):
    """Serve fixed bytes on a unix socket, and return its URL."""
    path = f"{tmp_path}/impostor"

    def answer(reply, pause):
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            client.recv(65536)
            for byte in reply:
                client.send(bytes([byte]))
                time.sleep(pause)

    def start(reply, pause=0):
        threading.Thread(
            target=answer, args=(reply, pause), daemon=True
        ).start()
        return f"unix:{path}"

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        yield start


def test_a_trickle_cannot_outlast_the_deadline(impostor):
    url = impostor(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 60000, pause=0.05)
    with pytest.raises(exceptions.TimedOutError, match="login"):
        probe(0.5, xenapi_url=url)


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (b"SSH-2.0\r\n", "not XAPI's protocol"),
        (b"HTTP/1.0 200 OK\r\n\r\n<html>", "not XAPI's protocol"),
        (b"HTTP/1.0 503 Busy\r\n\r\n", "HTTP status 503"),
    ],
)
def test_something_that_is_not_xapi(impostor, reply, text):
    with pytest.raises(exceptions.UnavailableError, match=text):
        probe(xenapi_url=impostor(reply))


def test_no_password_is_ever_told(here, vm, port, caplog):
    caplog.set_level(logging.DEBUG)
    here.plug(port)
    here.options["xenapi_password"] = f"not-{fake.PASSWORD}"
    with pytest.raises(os_vif.exception.UnplugException) as info:
        here.unplug(port)
    told = "".join(traceback.format_exception(info.value)) + caplog.text
    assert "check xenapi_username and xenapi_password" in told
    assert "Plugged port" in told
    assert fake.PASSWORD not in told


def test_sockets_are_reused_and_released(xapi, options):
    def sockets():
        return commands.run("ss", "-Htn", "state", "established").splitlines()

    with connect(**options) as client:
        for _ in range(20):
            client.probe(Deadline.after(60))
        assert len(sockets()) == 2
        assert not commands.run("ss", "-Htn", "state", "time-wait")
    commands.wait_until(lambda: not sockets(), "the connection to close")
    assert xapi.sessions == {}


@pytest.mark.parametrize("threads", ["native", "eventlet"])
def test_many_threads_share_one_login(xapi, here, threads, tmp_path):
    numbers = range(1, 21)
    for port in map(ports.port, numbers):
        xapi.add_vm(port.instance.name, port.instance.uuid)
    options = here.options | {"timeout": 120}
    path = loading.write_config(tmp_path / "nova.conf", **options)
    with processes.Worker(path, threads) as worker:
        worker.call("plug", [*numbers] * 2)
        assert len(xapi.networks) == len(xapi.vifs) == len(numbers)
        worker.call("unplug", numbers)
    assert here.is_bare()
    assert (xapi.vifs, xapi.networks) == ({}, {})
    assert xapi.calls.count(LOGIN) == 1

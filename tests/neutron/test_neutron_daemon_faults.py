# SPDX-License-Identifier: Apache-2.0
"""The daemon with a wrong host name, wrong credentials or a bad neutron."""

import json
import time

import pytest

from tests.neutron import tenants
from tests.support import daemon as daemons

PLUG = ("plug", "--from-neutron", "--port")


@pytest.fixture
def configure(xenbridge, ovs):
    def configure(host="dom0", interval=1):
        xenbridge.configure(
            f"[DEFAULT]\nhost = {host}\n",
            ovsdb_connection=ovs.connection,
            neutron_poll_interval=interval,
            timeout=5,
        )

    configure()
    return configure


@pytest.fixture
def log_in_with(proxy, monkeypatch, tmp_path):
    """Keep the credentials in a file, which a test can correct."""
    for name in ("OS_AUTH_TYPE", "OS_TOKEN", "OS_ENDPOINT"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(tmp_path / "clouds.yaml"))
    monkeypatch.setenv("OS_CLOUD", "c")
    url = f"http://127.0.0.1:{proxy.server_port}"
    user = {"auth_url": url, "user_id": "xen", "password": "s3cret"}

    def write(kind):
        is_token = kind == "admin_token"
        auth = {"token": "admin", "endpoint": url} if is_token else user
        clouds = {"clouds": {"c": {"auth_type": kind, "auth": auth}}}
        (tmp_path / "clouds.yaml").write_text(json.dumps(clouds))

    return write


@pytest.mark.parametrize("host", ["DOM0.example.com", "dom0  # the first"])
def test_a_port_is_bound_in_the_agents_spelling(
    net, xenbridge, configure, host
):
    configure(host)
    port = net.unbound_port()
    xenbridge(*PLUG, port.id, "--wait")
    assert tenants.call("GET", f"ports/{port.id}")["binding:host_id"] == "dom0"
    assert xenbridge.codes("--from-neutron") == {}


def test_a_stopped_guest_stays_plugged_whatever_the_host_option_says(
    ovs, net, xenbridge, configure
):
    port = net.port()
    xenbridge(*PLUG, port.id, "--wait")
    nic = net.start_guest(port)
    configure("dom0.example.com")
    with daemons.Daemon(xenbridge) as daemon:
        daemon.await_pass()
        nic.destroy(ovs)
        daemon.await_pass()
        assert daemon.codes() == {}

        configure("another")
        daemon.await_log("no agent on 'another'")
        assert daemon.codes() == {"neutron-unknown": "warning"}
    assert port.bridge in ovs.bridges()


def test_the_newest_answer_wins(ovs, net, proxy, xenbridge, configure):
    port = net.port()
    xenbridge(*PLUG, port.id, "--wait")

    def not_found(url):
        if url.path.endswith(port.id):
            return 404, "PortNotFound"
        is_filtered = "id=" in url.query and url.path.endswith("ports")
        return (200, '{"ports": []}') if is_filtered else None

    proxy.spoil = not_found
    with daemons.Daemon(xenbridge) as daemon:
        daemon.await_log("but is deleted")
        proxy.spoil = lambda url: None
        daemon.await_codes({})


def test_a_proxy_that_answers_401_to_every_url(
    net, proxy, xenbridge, configure, log_in_with
):
    log_in_with("password")
    proxy.spoil = lambda url: (401, "")
    assert "neutron" in xenbridge.error(*PLUG, net.port().id, status=3)
    with daemons.Daemon(xenbridge) as daemon:
        daemon.await_codes({"neutron-unknown": "warning"})
        proxy.spoil = lambda url: None
        log_in_with("admin_token")
        daemon.await_codes({})


def test_a_changed_password(net, proxy, xenbridge, configure, log_in_with):
    log_in_with("v3password")
    configure(interval=8)
    with daemons.Daemon(xenbridge) as daemon:
        times = []
        for count in range(1, 5):
            daemon.wait_for(lambda n=count: len(proxy.requests) >= n)
            times.append(time.monotonic())
        log = daemon.log.read_text()
    # The pauses are at least 1, 2 and 4 s.
    assert times[-1] - times[0] > 6
    assert (log.count("401"), "s3cret" in log) == (1, False)

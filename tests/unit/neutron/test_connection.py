# SPDX-License-Identifier: Apache-2.0
"""A write that gets no reply may have succeeded, so it is not repeated."""

import http.server
import threading

import pytest

from os_vif_xenbridge.neutron import client, connection

CLOUDS = """\
clouds:
  cloud:
    auth_type: admin_token
    auth: {{token: token, endpoint: "http://127.0.0.1:{port}/v2.0"}}
    {option}
"""


class LosesReplies(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        self.server.writes.append(self.path)


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), LosesReplies) as server:
        server.writes = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "option", ["", "connect_retries: 1", "network_connect_retries: 1"]
)
def test_a_write_is_sent_once(server, option, tmp_path, monkeypatch):
    clouds = tmp_path / "clouds.yaml"
    clouds.write_text(CLOUDS.format(port=server.server_port, option=option))
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(clouds))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    with pytest.raises(connection.TemporaryError, match="create a port"):
        client.Neutron("cloud", "dom0", 5).create_port({"network_id": "red"})

    assert server.writes == ["/v2.0/ports"]

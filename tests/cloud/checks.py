# SPDX-License-Identifier: Apache-2.0
"""What the parts of the suite assert of a guest."""

import contextlib
import socket

import pytest

from tests.cloud import compute


def assert_networked(guest):
    """Each NIC passes frames of its network's MTU."""
    guest.await_network()
    assert [guest.ping(port) for port in guest.ports] == [3] * len(guest.ports)


def assert_boots_again(server, action):
    before = server.boot_id()
    action()
    assert_networked(server)
    assert server.boot_id() != before


def assert_refused(server, action, words):
    """It is ACTIVE afterwards, and its action log has the reason."""
    server.do(*action)
    failed = [
        event["event"]
        for event in server.last_action()
        if event["result"] == "Error"
    ]
    assert any(words in name for name in failed), failed


def assert_is_filtered(guest):
    """The group ``open`` has no rule for UDP. The guest would refuse it."""
    port = guest.ports[0]
    with (
        port.network.neighbour.guest.entered(),
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.settimeout(5)
        udp.connect((port.address, 9))
        udp.send(b"?")
        with pytest.raises(TimeoutError):
            udp.recv(1)


def assert_moved_cold(server, host, left, empty_host):
    """It runs on `host` with the word that it stored, and `left` is empty."""
    assert server.host() == host.name
    assert_networked(server)
    assert server.stored() == "kept"
    assert_is_filtered(server)
    compute.await_slowly(lambda: left.holdings() == empty_host, "a clean-up")


@contextlib.contextmanager
def connection_kept(guest):
    """A TCP connection from before the block still works after it."""
    with guest.shell() as shell, shell.makefile() as reply:
        shell.settimeout(300)
        shell.sendall(b"word=alive; echo ready\n")
        assert reply.readline() == "ready\n"
        yield
        shell.sendall(b"echo $word; exit\n")
        assert reply.readline() == "alive\n"

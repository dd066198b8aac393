# SPDX-License-Identifier: Apache-2.0
"""Tell whether a bandwidth limit holds.

A busy machine can only lower a rate. So a limit is judged by one run, and its
absence by the best of many.
"""

import concurrent.futures
import contextlib
import socket
import struct
import time

from os_vif_xenbridge.testing import commands
from tests.support import traffic

LIMIT = 2
"""In Mbit/s; far below what even a busy machine can pass."""


def await_full_speed(device, peer, direction):
    commands.wait_until(
        lambda: megabits_per_second(device, peer, direction) > 5 * LIMIT,
        f"{direction} at full speed",
        60,
    )


def assert_limited(nic, peer, direction):
    for device in nic.devices:
        nic.use(device)
        rate = megabits_per_second(device, peer, direction)
        assert 0 < rate < 2 * LIMIT, f"{device.name}: {rate:.1f} Mbit/s"


def megabits_per_second(device, peer, direction, seconds=1.5):
    """Return the rate at which one TCP stream is received.

    :param direction: ``ingress`` or ``egress``, as the guest sees it.
    """
    sender, receiver = device, peer
    if direction == "ingress":
        sender, receiver = peer, device
    with receiver.guest.entered():
        server = socket.create_server(("", traffic.OPEN_PORT))
    with sender.guest.entered():
        client = socket.create_connection(
            (receiver.address, traffic.OPEN_PORT), 30
        )
    with server, client, concurrent.futures.ThreadPoolExecutor() as pool:
        stream, _ = server.accept()
        # What is left in the buffers must not be sent during a later run.
        abort = struct.pack("ii", 1, 0)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abort)
        started = time.monotonic()
        pool.submit(_flood, client)
        received = 0
        with stream:
            stream.settimeout(30)
            while (elapsed := time.monotonic() - started) < seconds:
                received += len(stream.recv(1 << 20))
            client.shutdown(socket.SHUT_WR)
    return received * 8 / elapsed / 1e6


def _flood(client):
    with contextlib.suppress(OSError):
        while True:
            client.sendall(bytes(1 << 16))

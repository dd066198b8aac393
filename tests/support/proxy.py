# SPDX-License-Identifier: Apache-2.0
"""A relay in front of ovsdb-server that counts, cuts and loses messages."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, upstream):
        self._upstream = upstream.removeprefix("unix:")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.connection = f"tcp:127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.transactions = 0
        self.before_transaction = lambda: None
        self.lose_next_reply = False
        self.cut_off = False
        self._sockets = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        _hang_up(self._listener)
        self.hang_up()

    def hang_up(self):
        _hang_up(*self._sockets.copy())

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections += 1
                self._connect(client)

    def _connect(self, client):
        server = socket.socket(socket.AF_UNIX)
        if server.connect_ex(self._upstream):
            _hang_up(client, server)
            return
        self._sockets |= {client, server}
        doomed = threading.Event()
        for ends in ((client, server), (server, client)):
            threading.Thread(
                target=self._relay, args=(*ends, doomed), daemon=True
            ).start()

    def _relay(self, source, sink, doomed):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 20)) and not doomed.is_set():
                if self.cut_off:
                    # TCP would resend what was lost; we cannot.
                    doomed.set()
                    continue
                if b'"transact"' in data:
                    self.transactions += 1
                    self.before_transaction()
                    if self.lose_next_reply:
                        self.lose_next_reply = False
                        doomed.set()
                sink.sendall(data)
        _hang_up(source, sink)
        self._sockets -= {source, sink}


def _hang_up(*sockets):
    for sock in sockets:
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
        sock.close()

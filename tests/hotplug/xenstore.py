# SPDX-License-Identifier: Apache-2.0
"""Serve the stand-in guests' keys in the protocol of xenstored.

The real xenstored crashes at the first write unless it runs on a hypervisor.
"""

import contextlib
import os
import posixpath
import shutil
import socketserver
import struct
import threading

_HEADER = struct.Struct("=4I")
_DIRECTORY, _READ, _WATCH, _BEGIN, _COMMIT, _WRITE = 1, 2, 4, 6, 7, 11
_WATCH_EVENT, _ERROR = 15, 16


def absolute(path):
    return posixpath.join("/local/domain/0", path)


class _Client(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionResetError):
            self._serve()

    def _serve(self):
        while header := self.rfile.read(_HEADER.size):
            verb, request, transaction, size = _HEADER.unpack(header)
            with self.server.turn:
                verb, reply = self._answer(verb, self.rfile.read(size))
            self.send(verb, reply, request, transaction)

    def finish(self):
        self.server.watches.pop(self, None)
        super().finish()

    def send(self, verb, body, request=0, transaction=0):
        header = _HEADER.pack(verb, request, transaction, len(body))
        with contextlib.suppress(OSError):
            self.request.sendall(header + body)

    def _answer(self, verb, body):
        path, _, value = body.decode().partition("\0")
        keys, path = self.server.keys, absolute(path)
        if verb == _READ and path in keys:
            return verb, keys[path].encode()
        if verb == _DIRECTORY:
            below = (key.partition(f"{path}/")[2] for key in list(keys))
            names = {each.partition("/")[0] for each in below} - {""}
            return verb, "".join(f"{name}\0" for name in names).encode()
        if verb == _WRITE:
            keys[path] = value
            for client, (top, token) in list(self.server.watches.items()):
                if path.startswith(top):
                    client.send(_WATCH_EVENT, f"{path}\0{token}".encode())
        if verb == _WATCH:
            self.server.watches[self] = path, value
        replies = {
            _WRITE: b"OK\0",
            _WATCH: b"OK\0",
            _BEGIN: b"1\0",
            _COMMIT: b"OK\0",
        }
        return (
            (verb, replies[verb]) if verb in replies else (_ERROR, b"ENOENT\0")
        )


class _Server(socketserver.ThreadingUnixStreamServer):
    # A client with a watch never hangs up.
    daemon_threads, block_on_close = True, False
    request_queue_size = 128


@contextlib.contextmanager
def serving(run="/run"):
    """Yield the server. Its `keys` are by their absolute paths."""
    os.mkdir(f"{run}/xenstored")
    socket = f"{run}/xenstored/socket"
    with _Server(socket, _Client) as server:
        server.keys, server.watches, server.turn = {}, {}, threading.Lock()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
            shutil.rmtree(f"{run}/xenstored")

# SPDX-License-Identifier: Apache-2.0
"""Serve the stand-in guests' keys to Xen's own xenstore-read and -write.

The real xenstored crashes at the first write unless it runs on a hypervisor.
"""

import contextlib
import os
import posixpath
import socketserver
import struct
import threading

_HEADER = struct.Struct("=4I")
_READ, _BEGIN, _COMMIT, _WRITE, _ERROR = 2, 6, 7, 11, 16


def absolute(path):
    return posixpath.join("/local/domain/0", path)


class _Client(socketserver.StreamRequestHandler):
    def handle(self):
        while header := self.rfile.read(_HEADER.size):
            verb, request, transaction, size = _HEADER.unpack(header)
            with self.server.turn:
                verb, reply = self._answer(verb, self.rfile.read(size))
            header = _HEADER.pack(verb, request, transaction, len(reply))
            with contextlib.suppress(ConnectionError):
                self.wfile.write(header + reply)

    def _answer(self, verb, body):
        path, _, value = body.decode().partition("\0")
        keys, path = self.server.keys, absolute(path)
        if verb == _READ and path in keys:
            return verb, keys[path].encode()
        if verb == _WRITE:
            keys[path] = value
        replies = {_WRITE: b"OK\0", _BEGIN: b"1\0", _COMMIT: b"OK\0"}
        return (
            (verb, replies[verb]) if verb in replies else (_ERROR, b"ENOENT\0")
        )


@contextlib.contextmanager
def serving(run="/run"):
    """Yield the server. Its `keys` are by their absolute paths."""
    os.mkdir(f"{run}/xenstored")
    socket = f"{run}/xenstored/socket"
    with socketserver.ThreadingUnixStreamServer(socket, _Client) as server:
        server.keys, server.turn = {}, threading.Lock()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()

# SPDX-License-Identifier: Apache-2.0
"""Serve neutron's WSGI application, which comes without a server."""

import importlib
from wsgiref import simple_server

from oslo_service import backend

if __name__ == "__main__":
    backend.init_backend(backend.BackendType.THREADING)
    # Importing it reads the command line and loads every plugin.
    application = importlib.import_module("neutron.wsgi.api").application
    simple_server.make_server("127.0.0.1", 9696, application).serve_forever()

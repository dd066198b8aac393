# SPDX-License-Identifier: Apache-2.0
"""Usage: wsgi_server.py MODULE PORT ARGUMENT...

Serve an OpenStack API, which comes without a server.
"""

import importlib
import sys

from oslo_service import backend
from werkzeug import serving


def with_roles(application):
    """Do keystone's part for two tokens. Any other is a plain admin's."""
    from neutron_lib import context

    roles = {"member": ["member", "reader"], "service": ["service"]}

    def serve(environ, start_response):
        if (token := environ.get("HTTP_X_AUTH_TOKEN")) in roles:
            environ["HTTP_X_PROJECT_ID"] = "members"
            environ["neutron.context"] = context.Context(
                token, "members", roles=roles[token]
            )
        return application(environ, start_response)

    return serve


if __name__ == "__main__":
    module, port = sys.argv.pop(1), int(sys.argv.pop(1))
    if module.startswith("neutron."):
        # The others choose their kind of thread themselves.
        backend.init_backend(backend.BackendType.THREADING)
    # Importing it reads the command line and loads every plugin.
    application = importlib.import_module(module).application
    if module.startswith("neutron."):
        application = with_roles(application)
    serving.run_simple("0.0.0.0", port, application, threaded=True)

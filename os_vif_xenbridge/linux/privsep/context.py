# SPDX-License-Identifier: Apache-2.0
"""How to start the privsep helper. A caller needs no pyroute2 for that."""

from __future__ import annotations

import os
import pathlib
import sys

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context

from os_vif_xenbridge.conf import opts

REQUESTS = f"{__package__}.privileged"
"""The module that the helper loads. Rules for sudo name its ``CONTEXT``."""

# These only wait for the worker, and so many removals can share a deletion.
_THREADS = 32
_LOGGING_CONFIG = pathlib.Path(__file__).with_name("logging.conf")


class _Context(priv_context.PrivContext):
    def helper_command(self, sockpath: str) -> list[str]:
        """Return the command. Root starts the helper without sudo."""
        command = super().helper_command(sockpath)
        # Of several files, the last one wins.
        command += ["--config-file", str(_LOGGING_CONFIG)]
        if os.geteuid() != 0 or self.conf.helper_command:
            return command
        program = (
            f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; "
            "from oslo_privsep import daemon; daemon.helper_main()"
        )
        arguments = command[command.index("privsep-helper") + 1 :]
        # Whatever its libraries print would be logged as a warning.
        return [sys.executable, "-Wignore", "-c", program, *arguments]


CONTEXT = _Context(
    REQUESTS,
    cfg_section=opts.PRIVSEP_GROUP,
    pypath=f"{REQUESTS}.CONTEXT",
    capabilities=[capabilities.CAP_NET_ADMIN],
)
cfg.CONF.set_default("thread_pool_size", _THREADS, opts.PRIVSEP_GROUP)

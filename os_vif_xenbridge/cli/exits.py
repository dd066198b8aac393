# SPDX-License-Identifier: Apache-2.0
"""The exit statuses, and the errors that lead to each."""

from __future__ import annotations

from os_vif_xenbridge import exceptions

OK = 0
TROUBLE = 1
"""There are findings, or a port could not be changed."""
BAD_USAGE = 2
COULD_NOT_LOOK = 3


def for_error(error: BaseException) -> int:
    if isinstance(error, exceptions.ConflictError):
        return TROUBLE
    is_callers = (
        exceptions.UsageError,
        exceptions.InvalidOptionError,
        exceptions.InvalidVIFError,
    )
    return BAD_USAGE if isinstance(error, is_callers) else COULD_NOT_LOOK

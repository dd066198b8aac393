# SPDX-License-Identifier: Apache-2.0
"""What the plugin raises. Each message names the object and the cause."""

from __future__ import annotations

from typing import Any


class XenbridgeError(Exception):
    """The base of every error below."""


class InvalidOptionError(XenbridgeError):
    """An option of ``[os_vif_xenbridge]`` cannot be used."""


def invalid_option(option: str, cause: object) -> InvalidOptionError:
    return InvalidOptionError(f"[os_vif_xenbridge] {option}: {cause}")


class InvalidVIFError(XenbridgeError):
    """The VIF is of an unsupported kind, or a field is missing or bad."""


class ConflictError(XenbridgeError):
    """The state of the host prevents the wiring until someone changes it."""

    difference: Any = None
    """Private: the same cause as a `Difference`, if it is one."""


class UnavailableError(XenbridgeError):
    """A service that the plugin needs is unreachable, or refused."""


class TimedOutError(XenbridgeError):
    """The port did not work within ``timeout``."""


class UsageError(XenbridgeError):
    """Private: an argument of a command, or a file it names, is invalid."""

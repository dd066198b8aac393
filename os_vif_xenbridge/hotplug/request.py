# SPDX-License-Identifier: Apache-2.0
"""What the script asks. docs/host-format.md specifies it."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses
import re

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline

_WORDS = re.compile(
    r"(?P<backend>(/local/domain/\d+/)?backend/vif/\d+/\d+)"
    r" (?P<seconds>\d{1,2}(\.\d+)?)"
    r" (?P<device>[^/\s]{1,15}) (?P<first_name>[^/\s]{1,15})"
)


@dataclasses.dataclass(frozen=True)
class Request:
    backend: str
    """The NIC's path in xenstore."""
    deadline: Deadline
    device: str
    first_name: str
    """The device's name before ``vifname`` applied."""

    @classmethod
    def parse(cls, words: Sequence[str]) -> Request:
        if not (match := _WORDS.fullmatch(" ".join(words))):
            raise exceptions.UsageError(
                "the request is not XENBUS_PATH SECONDS DEVICE FIRST_NAME: if "
                "the script is from another release, run 'xenbridge install'"
            )
        return cls(
            match["backend"],
            Deadline.after(float(match["seconds"])),
            match["device"],
            match["first_name"],
        )

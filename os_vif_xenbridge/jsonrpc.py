# SPDX-License-Identifier: Apache-2.0
"""Split a stream from ovsdb-server or ovs-vswitchd into JSON-RPC messages.

The ovs package's parser is pure Python unless its optional C extension was
built, and then needs seconds for a large host's database.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

_DECODER = json.JSONDecoder()


class NotJsonError(ValueError):
    """The peer speaks another protocol."""


class MessageBuffer:
    def __init__(self) -> None:
        self._unparsed = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """Add received bytes, and return the messages that are now whole."""
        self._unparsed += data
        if not self._unparsed.startswith(b"{"):
            raise NotJsonError
        # Nothing separates the messages, so only this can be the end of one.
        if not self._unparsed.endswith(b"}"):
            return []
        text, done, messages = self._unparsed.decode(errors="replace"), 0, []
        with contextlib.suppress(json.JSONDecodeError):
            while done < len(text):
                message, done = _DECODER.raw_decode(text, done)
                messages.append(message)
        self._unparsed = bytearray(text[done:].encode())
        return messages

# SPDX-License-Identifier: Apache-2.0
"""What a command reports of each thing that it has worked on. No I/O."""

from __future__ import annotations

from typing import NamedTuple

FAILED = "failed"
SKIPPED = "skipped"


class Outcome(NamedTuple):
    port: str | None
    result: str
    detail: str = ""

    @property
    def is_trouble(self) -> bool:
        return self.result in (FAILED, SKIPPED)

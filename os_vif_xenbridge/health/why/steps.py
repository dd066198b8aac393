# SPDX-License-Identifier: Apache-2.0
"""The steps of a frame's path, and their states."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.differences import Difference

OK = "ok"
BROKEN = "broken"
UNKNOWN = "unknown"

StepResult = tuple[str, str]
"""A state, and its detail."""

Path = dict[str, Callable[[], StepResult]]
"""The check for each step, in the order in which a frame passes them."""


class Step(NamedTuple):
    port: str | None
    step: str
    state: str
    detail: str


def follow(port_id: str | None, path: Path) -> Iterator[Step]:
    is_reached = True
    for name, judge in path.items():
        state, detail = UNKNOWN, "not reached"
        if is_reached:
            try:
                state, detail = judge()
            except exceptions.UnavailableError as error:
                detail = str(error)
        is_reached &= state != BROKEN
        yield Step(port_id, name, state, detail)


def first_broken(differences: Iterable[Difference]) -> StepResult | None:
    for difference in differences:
        repair = "; run 'xenbridge repair'" if difference.is_repairable else ""
        return BROKEN, f"{difference}{repair}"
    return None

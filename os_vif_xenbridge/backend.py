# SPDX-License-Identifier: Apache-2.0
"""What the three back ends have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
import dataclasses
from typing import Protocol

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.wiring import Wiring

Undo = Callable[[Deadline], None]


@dataclasses.dataclass(frozen=True)
class Difference:
    """One way in which the host differs from a port's wiring."""

    subject: str
    wanted: str
    found: str
    remedy: str = ""
    """What a person must do. Empty if a plug mends the difference."""
    harmless: bool = False
    """A plug tidies it up, but no traffic suffers from it."""

    def __str__(self) -> str:
        text = f"{self.subject}: wanted {self.wanted}, found {self.found}"
        return f"{text}; {self.remedy}" if self.remedy else text


def require_mendable(differences: Iterable[Difference]) -> None:
    """Raise if any of the differences is beyond a plug."""
    for difference in differences:
        if difference.remedy:
            raise exceptions.ConflictError(str(difference))


class Backend(Protocol):
    """Every method is safe from many threads, and ends by its deadline."""

    def plug(self, nic: Wiring, deadline: Deadline, undo: list[Undo]) -> None:
        """Mend every difference, and return once the result works.

        Before changing anything, append to `undo` what takes the change
        back. If this or a later back end fails, the caller runs the list
        in reverse, so an entry must cope with a change never made.
        """

    def compare(
        self, nics: Sequence[Wiring], deadline: Deadline
    ) -> dict[str, list[Difference]]:
        """Return what `plug` would mend or refuse, by port id."""

    def marks(self, deadline: Deadline) -> dict[str, str]:
        """Return the mark of each object of ours, by the object's name."""

    def close(self) -> None:
        """Release connections and threads. A later call reopens them."""

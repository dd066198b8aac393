# SPDX-License-Identifier: Apache-2.0
"""The fake's tasks: whose they are, and how they queue and end."""

from __future__ import annotations

from collections.abc import Callable

from tests.support.xapi.database import NULL, Refusal, Table

_MAY_TOUCH_ANY = ("pool-operator", "pool-admin")
# A cancel takes effect after this many further calls.
_CANCEL_DELAY = 3


class Tasks:
    def __init__(self) -> None:
        self.tasks = Table("task")
        self.sessions = Table("session")
        """Clear it to play a restart of XAPI."""
        self.caller = NULL
        """The session of the present call."""
        self._steps: dict[str, Callable[[], bool]] = {}
        self._cancels: dict[str, int] = {}

    def start_task(self, step: Callable[[str], bool]) -> str:
        """:param step: is tried after every call, until it returns True."""
        task = self.tasks.add(
            status="pending",
            error_info=[],
            current_operations={},
            session=self.caller,
        )
        self._steps[task] = lambda: step(task)
        self._advance(task)
        return task

    def cancel_task(self, task: str) -> None:
        self._require_owner(task)
        # This overwrites the note that an earlier destroy has left.
        self.tasks[task]["current_operations"] = {self.caller: "cancel"}
        if task in self._steps:
            self._cancels.setdefault(task, _CANCEL_DELAY)

    def destroy_task(self, task: str) -> None:
        """Remove an ended task. One that is pending only gets a note."""
        self._require_owner(task)
        if task in self._steps:
            self.tasks[task]["current_operations"]["task"] = "destroy"
        else:
            del self.tasks[task]

    def collect_tasks(self) -> None:
        """Do what XAPI's garbage collector does every half minute."""
        for task, record in list(self.tasks.items()):
            is_unwanted = "destroy" in record["current_operations"].values()
            if is_unwanted and task not in self._steps:
                del self.tasks[task]

    def run_tasks(self) -> None:
        for task in list(self._steps):
            if task in self._cancels:
                self._cancels[task] -= 1
            if self._cancels.get(task) == 0:
                self._end(task, "cancelled")
            else:
                self._advance(task)

    def _advance(self, task: str) -> None:
        try:
            if self._steps[task]():
                self._end(task, "success")
        except Refusal as refusal:
            self.tasks[task]["error_info"] = refusal.args
            self._end(task, "failure")

    def _end(self, task: str, status: str) -> None:
        self.tasks[task]["status"] = status
        del self._steps[task]

    def _require_owner(self, task: str) -> None:
        """XAPI compares two sessions, so a logout disowns a user's tasks."""
        owner = self.sessions.get(self.tasks[task]["session"], {})
        caller = self.sessions[self.caller]
        if (
            owner.get("user") != caller["user"]
            and caller["role"] not in _MAY_TOUCH_ANY
        ):
            raise Refusal(
                "RBAC_PERMISSION_DENIED", "task.destroy/any", "No permission"
            )

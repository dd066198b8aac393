# SPDX-License-Identifier: Apache-2.0
"""The Open vSwitch back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
import functools
from typing import TypeVar

from os_vif_xenbridge import backend, config, exceptions, marks, wiring
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.ovs import (
    database,
    jobs,
    ownership,
    plans,
    plugging,
    records,
    refusals,
    unplugging,
)

T = TypeVar("T")


class Switch:
    """A `backend.Backend`.

    :param devices: None if the hypervisor is another machine.
    """

    def __init__(
        self, settings: config.Settings, devices: refusals.Devices | None
    ) -> None:
        self._database = database.Database(settings)
        self._surroundings = plugging.Surroundings(
            devices, under_xapi=bool(settings.xenapi_url)
        )

    def plug(
        self, nic: wiring.Wiring, deadline: Deadline, undo: list[backend.Undo]
    ) -> None:
        job = jobs.Converge(functools.partial(self.plan, nic))
        undo.append(functools.partial(self._take_back, nic, job))
        self._run(f"port {nic.port_id}", job, deadline)

    def unplug(
        self, port_id: str, deadline: Deadline, in_kernel: wiring.Wiring | None
    ) -> None:
        planner = functools.partial(unplugging.plan, port_id, in_kernel)
        self.apply(f"port {port_id}", planner, deadline)

    def apply(
        self,
        subject: str,
        planner: Callable[[records.View], plans.Plan],
        deadline: Deadline,
    ) -> None:
        """Carry out a planner's changes until it has none left."""
        self._run(subject, jobs.Converge(planner), deadline)

    def plan(self, nic: wiring.Wiring, view: records.View) -> plans.Plan:
        return plugging.plan(nic, view, self._surroundings)

    def compare(
        self, nics: Sequence[wiring.Wiring], deadline: Deadline
    ) -> dict[str, list[backend.Difference]]:
        return self.read(
            lambda view: {
                nic.port_id: self.plan(nic, view).differences for nic in nics
            },
            deadline,
        )

    def marks(self, deadline: Deadline) -> dict[str, str]:
        found = self.read(lambda view: view.marked(), deadline)
        return {record.name: record.mark for record in found}

    def recorded(
        self, port_id: str, deadline: Deadline
    ) -> wiring.Wiring | None:
        """Return the wiring that the port's rows are marked with."""
        mark = self.read(
            functools.partial(ownership.recorded, port_id), deadline
        )
        try:
            return marks.decode(mark) if mark else None
        except exceptions.ConflictError:
            return None  # The plug that is asking will write a good one.

    def read(
        self, query: Callable[[records.View], T], deadline: Deadline
    ) -> T:
        """Run a query, which must not keep the view, on fresh rows."""
        job = jobs.Read(query)
        self._database.run(job, deadline)
        return job.result

    def probe(self, deadline: Deadline) -> None:
        """Raise unless ovs-vswitchd acts on a request."""
        self._database.run(jobs.Probe(), deadline)

    def close(self) -> None:
        self._database.close()

    def _run(self, subject: str, job: jobs.Job, deadline: Deadline) -> None:
        try:
            self._database.run(job, deadline)
        except exceptions.TimedOutError as error:
            raise exceptions.TimedOutError(f"{subject} {error}") from None

    def _take_back(
        self, nic: wiring.Wiring, plug: jobs.Job, deadline: Deadline
    ) -> None:
        if not plug.written:
            return

        def changes(view: records.View) -> list[records.Change]:
            if not plug.finished and self._works(nic, view):
                # It came right at the last moment, and another process may
                # already have reported it plugged.
                return []
            return unplugging.reversal(nic.port_id, plug.written, view)

        self._database.run(jobs.Revert(changes), deadline)

    def _works(self, nic: wiring.Wiring, view: records.View) -> bool:
        caught_up = view.cur_cfg >= view.next_cfg
        return caught_up and not self.plan(nic, view).differences

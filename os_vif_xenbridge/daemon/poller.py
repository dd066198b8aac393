# SPDX-License-Identifier: Apache-2.0
"""Ask neutron now and then, in a thread, so that it cannot block the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
import random
import threading

from oslo_log import log as logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ops.neutron import view
from os_vif_xenbridge.ops.neutron.unattended import SharedClient
from os_vif_xenbridge.ops.neutron.view import NeutronView

LOG = logging.getLogger(__name__)

_MAX_SECONDS_FOR_AN_ANSWER = 120


class Poller:
    """:param on_change: called when neutron's answer differs from the last."""

    def __init__(
        self,
        neutron: SharedClient,
        interval: float,
        on_change: Callable[[], None],
    ) -> None:
        self.plugged: Mapping[str, Wiring] = {}
        """The ports to ask about. The caller keeps this up to date."""
        self._neutron = neutron
        self._interval = interval
        self._on_change = on_change
        self._view = NeutronView()
        self._due = threading.Event()
        self._answer_by: Deadline | None = None

    @property
    def view(self) -> NeutronView:
        if (limit := self._answer_by) and limit.expired():
            return self._view.after_failure(
                f"no answer in {_MAX_SECONDS_FOR_AN_ANSWER} s"
            )
        return self._view

    def start(self) -> None:
        threading.Thread(
            target=self._run, name="xenbridge-neutron", daemon=True
        ).start()

    def ask_now(self) -> None:
        self._due.set()

    def _run(self) -> None:
        # Random pauses keep hosts that start together from asking together.
        self._due.wait(random.uniform(0, self._interval))
        while True:
            self._due.clear()
            self._answer_by = Deadline.after(_MAX_SECONDS_FOR_AN_ANSWER)
            last, self._view = self._view, self._ask()
            self._answer_by = None
            if self._view != last:
                self._on_change()
            self._due.wait(random.uniform(0.5, 1.5) * self._interval)

    def _ask(self) -> NeutronView:
        if not self._neutron.has_credentials():
            return NeutronView()
        try:
            return view.fetch(self._neutron.get(), self.plugged, self._view)
        except Exception as error:
            if not isinstance(error, exceptions.XenbridgeError):
                LOG.exception("Cannot read neutron's answer")
            self._neutron.reset()
            return self._view.after_failure(error)

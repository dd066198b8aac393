# SPDX-License-Identifier: Apache-2.0
"""Keep every machine on a host talking, and note who hears whom."""

import contextlib
import dataclasses
import threading
import time

from os_vif_xenbridge.testing import commands

TICK = 0.02
# A frame that has not come after this many seconds is lost.
PATIENCE = 10


@dataclasses.dataclass(eq=False)
class Station:
    name: str
    vlan: int
    wire: object
    latest_from: dict = dataclasses.field(default_factory=dict)
    """When the newest frame heard from each other station was sent."""
    must_reach: "Station | None" = None


class Watcher:
    def __init__(self):
        self.crossings = set()
        self.guarded_frames = 0
        self._stations = {}
        self._guarded = ()
        self._sent = {}
        self._undelivered = set()
        self._loss_is_excused = False
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()
        for device in list(self._stations):
            self.drop(device)

    def add(self, device, vlan):
        with self._lock:
            self._stations[device] = Station(device.name, vlan, device.wire())

    def drop(self, device):
        with self._lock, self._stations.pop(device).wire:
            pass

    def guard(self, one, other):
        """From now on, no frame between these two may be lost."""
        self.require_path(one, other)
        self._guarded = one, other
        first, second = self._stations[one], self._stations[other]
        with self._lock:
            first.must_reach, second.must_reach = second, first

    def require_path(self, one, other):
        """Wait for a new frame to pass each way."""
        now = time.monotonic()
        first, second = self._stations[one], self._stations[other]
        commands.wait_until(
            lambda: (
                first.latest_from.get(second, 0) > now
                and second.latest_from.get(first, 0) > now
            ),
            f"frames between {one.name} and {other.name}",
            PATIENCE,
        )

    def require_no_harm(self):
        due = self._undelivered.copy()
        commands.wait_until(
            lambda: not due & self._undelivered,
            "the bystander's frames",
            PATIENCE,
        )
        assert not self.crossings, "frames crossed between tenants"

    @contextlib.contextmanager
    def excusing_loss(self):
        """The switch is about to be stopped, by the test and not by us."""
        with self._lock:
            self._loss_is_excused = True
            self._undelivered.clear()
        yield
        self.require_path(*self._guarded)
        self._loss_is_excused = False

    def _run(self):
        while not self._stop.wait(TICK):
            with self._lock:
                for station in self._stations.values():
                    # An unplug may take a guest's device away.
                    with contextlib.suppress(OSError):
                        self._listen(station)
                        self._speak(station)

    def _speak(self, station):
        now = time.monotonic()
        token = station.wire.send()
        self._sent[token] = station, now
        if station.must_reach and not self._loss_is_excused:
            self._undelivered.add(token)
            self.guarded_frames += 1

    def _listen(self, station):
        for token in station.wire.drain():
            if token not in self._sent:
                continue
            sender, sent_at = self._sent[token]
            station.latest_from[sender] = sent_at
            if sender.must_reach is station:
                self._undelivered.discard(token)
            if sender.vlan != station.vlan:
                self.crossings.add((sender.name, station.name))

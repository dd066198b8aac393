# SPDX-License-Identifier: Apache-2.0
"""Strike plugs and unplugs at random moments. The seed fixes the choices;
the scheduler still has its say in where a fault lands."""

import collections
import itertools
import random

import pytest

from os_vif_xenbridge.testing import commands
from tests.faults import injectors, stages, watcher
from tests.faults.injectors import Outcome

SITUATIONS = ("first plug", "first plug", "new MTU", "unplug", "unplug")


@pytest.mark.timeout(0)
def test_every_fault_is_survived(stage, seed, pytestconfig, record_property):
    dice = random.Random(seed)
    counts, worst = collections.Counter(), 0.0
    faults = itertools.cycle(injectors.for_stage(stage).items())
    for name, fault in itertools.islice(
        faults, pytestconfig.getoption("faults")
    ):
        # A fault that comes too late is checked, but not counted.
        for _ in range(50):
            trial, outcome = run_trial(stage, name, fault, dice)
            if trial.struck:
                break
        assert trial.struck
        counts.update(["faults", f"fault {name}", f"call {outcome.value}"])
        worst = max(worst, trial.overrun)
    counts["bystander frames, none lost"] = stage.watcher.guarded_frames
    for item in (*counts.items(), ("worst overrun", round(worst, 2))):
        record_property(*item)


def run_trial(stage, name, fault, dice):
    situation = dice.choice(SITUATIONS)
    print(f"{name}: {situation}", end=" ")
    seat = stage.seats[0]
    if situation != "first plug":
        stage.call("plug", seat)
        stage.require_working(seat)
    if situation == "new MTU":
        seat.fields["mtu"] = 1450
    verb = "unplug" if situation == "unplug" else "plug"

    trial = injectors.Trial(stage, verb, dice)
    outcome = fault(trial)
    print(outcome.value)
    stage.settle()

    stage.require_invariants()
    if situation == "new MTU" and outcome is not Outcome.CONTESTED:
        # Whatever became of the call, a running guest keeps its network.
        stage.require_working(seat)
    else:
        stage.stop_guest(seat)
    if outcome is Outcome.SUCCEEDED:
        require_done(stage, verb)
    for last_verb in dice.choice([["plug", "unplug"], ["unplug"]]):
        stage.call(last_verb, seat)
        require_done(stage, last_verb)
    stage.require_invariants()
    seat.fields["mtu"] = 1500
    return trial, outcome


def require_done(stage, verb):
    if verb == "plug":
        stage.require_working(stage.seats[0])
    else:
        stage.stop_guest(stage.seats[0])
        stage.require_bare()


def test_the_watcher_notices_a_crossing(network):
    with stages.Stage(isolate_vif=False) as stage:
        stage.call("plug", stage.seats[0])
        stage.start_guest(stage.seats[0])
        commands.wait_until(lambda: stage.watcher.crossings, "a crossing")
        with pytest.raises(AssertionError, match="crossed"):
            stage.require_invariants()


def test_the_watcher_notices_a_lost_frame(network, monkeypatch):
    with stages.Stage() as stage:
        router = stage.routers[3].name
        stage.ovs.tag(router, 5)
        sent = stage.watcher.guarded_frames
        commands.wait_until(
            lambda: stage.watcher.guarded_frames > sent + 20, "more frames"
        )
        stage.ovs.tag(router, 3)
        monkeypatch.setattr(watcher, "PATIENCE", 1)
        with pytest.raises(commands.RigError, match="bystander"):
            stage.require_invariants()

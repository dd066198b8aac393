# SPDX-License-Identifier: Apache-2.0
"""Make one plug or unplug, and strike it with a fault."""

from concurrent import futures
import contextlib
import dataclasses
import enum
import functools
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import Part
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.testing import commands, privsep
from tests.faults import outages, stages
from tests.support import processes

TIMEOUT = 1
GRACE = 1
"""By how many seconds a call may outlast its timeout."""


class Outcome(enum.Enum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    KILLED = "killed"
    CONTESTED = "contested"
    """Another process asked for the opposite, so either may have won."""


@dataclasses.dataclass
class Trial:
    stage: stages.Stage
    verb: str
    random: object
    struck: bool = True
    """The fault came before the call was over."""
    overrun: float = 0

    @property
    def seat(self):
        return self.stage.seats[0]

    def call(self, timeout=TIMEOUT):
        started = time.monotonic()
        try:
            self.stage.call(self.verb, self.seat, timeout)
        except exceptions.XenbridgeError:
            if timeout > TIMEOUT:
                raise
            return Outcome.FAILED
        finally:
            self.overrun = time.monotonic() - started - timeout
            assert self.overrun < GRACE
        return Outcome.SUCCEEDED

    def await_random_moment(self):
        usual = min(self.stage.seconds_for.get(self.verb, 0), TIMEOUT)
        time.sleep(self.random.uniform(0, usual))


def during(outage, trial):
    """Begin an outage before or in the call; end it in the call or after."""
    with futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        if trial.random.random() < 0.2:
            stack.enter_context(outage(trial.stage))
            call = pool.submit(trial.call)
        else:
            call = pool.submit(trial.call)
            trial.await_random_moment()
            stack.enter_context(outage(trial.stage))
            trial.struck = not call.done()
        futures.wait([call], trial.random.choice([0.05, 0.3, None]))
        if outage in _HOLD_THE_HOST_STILL and call.done():
            _require_no_early_success(trial, call.result())
        stack.close()
        return call.result()


_HOLD_THE_HOST_STILL = (
    outages.vswitchd_frozen,
    outages.vswitchd_restarted,
    outages.helper_frozen,
)


def _require_no_early_success(trial, outcome):
    """What a plug did not wait for cannot happen until the outage ends."""
    if (trial.verb, outcome) == ("plug", Outcome.SUCCEEDED):
        trial.stage.require_confirmed(trial.seat)


def reply_lost(trial):
    relay = trial.stage.proxy
    relay.lose_next_reply = True
    outcome = trial.call(timeout=30)
    trial.struck = not relay.lose_next_reply
    relay.lose_next_reply = False
    return outcome


def idle_past_probe(trial):
    """The plugin answers the probe, unless the network has swallowed it."""
    swallowed = trial.random.random() < 0.5
    with contextlib.ExitStack() as stack:
        if swallowed:
            stack.enter_context(outages.ovsdb_server_cut_off(trial.stage))
        time.sleep(2.2 * stages.PROBE_SECONDS)
    return trial.call(timeout=30)


def caller_killed(trial):
    if trial.stage.uses_netlink:
        # One of our own that is still starting would pass for the victim's.
        trial.stage.host.backends[Part.LINUX].probe(Deadline.after(60))
    helpers = set(privsep.helpers())
    with processes.Worker(trial.stage.config_file) as worker:
        _warm_up(worker, trial.stage)
        worker.start(trial.verb, [trial.seat.number], **trial.seat.fields)
        trial.await_random_moment()
        trial.struck = not worker.has_answered()
    commands.wait_until(
        lambda: set(privsep.helpers()) <= helpers, "its helper to end"
    )
    return Outcome.KILLED


def second_process_on_same_port(trial):
    worker = trial.stage.second_process
    verb = trial.random.choice(["plug", "unplug"])
    _warm_up(worker, trial.stage)
    worker.start(verb, [trial.seat.number], **trial.seat.fields)
    if verb == trial.verb:
        outcome = trial.call(timeout=30)
        assert worker.errors() == []
        return outcome
    trial.call()
    worker.errors()
    return Outcome.CONTESTED


def second_process_on_other_port(trial):
    stage = trial.stage
    worker, other = stage.second_process, stage.seats[1]
    _warm_up(worker, stage)
    worker.start("plug", [other.number], **other.fields)
    outcome = trial.call(timeout=30)
    assert worker.errors() == []
    stage.require_working(other)
    stage.stop_guest(other)
    worker.call("unplug", [other.number], **other.fields)
    return outcome


def _warm_up(worker, stage):
    """Have it connect and start its helper, so that it acts at once."""
    other = stage.seats[1]
    for verb in ("plug", "unplug"):
        worker.call(verb, [other.number], **other.fields)


def for_stage(stage):
    """Return the faults that can touch a wiring, by name."""
    whole_call = [
        caller_killed,
        second_process_on_same_port,
        second_process_on_other_port,
    ]
    timed = []
    if stage.uses_ovs:
        whole_call += [reply_lost, idle_past_probe]
        timed += [
            outages.ovsdb_server_restarted,
            outages.ovsdb_server_frozen,
            outages.ovsdb_server_cut_off,
            outages.vswitchd_restarted,
            outages.vswitchd_frozen,
            outages.vswitchd_cut_off,
        ]
    if stage.uses_netlink:
        timed += [outages.helper_killed, outages.helper_frozen]
    if isinstance(stage, stages.XapiStage):
        timed.append(outages.xapi_cut_off)
    return {fault.__name__: fault for fault in whole_call} | {
        outage.__name__: functools.partial(during, outage) for outage in timed
    }

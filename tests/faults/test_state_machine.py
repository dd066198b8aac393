# SPDX-License-Identifier: Apache-2.0
"""Any order of calls, guests' doings, damage and repair ends well."""

import collections

import hypothesis
from hypothesis import stateful, strategies
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import commands
from tests.faults import damage

# More could take the last mark, and repair goes by the marks alone.
MAX_DAMAGE = 2


def seat_rule(condition=lambda machine, seat: True):
    """Make a rule that acts on one of the seats that meet a condition."""

    def choices(machine):
        seats = enumerate(machine.stage.seats)
        return [index for index, seat in seats if condition(machine, seat)]

    def decorate(action):
        def step(machine, data):
            machine.pick = lambda among: data.draw(
                strategies.sampled_from(among)
            )
            action(
                machine, machine.stage.seats[machine.pick(choices(machine))]
            )
            machine.counts.update(["steps", f"step {action.__name__}"])

        step.__name__ = action.__name__
        rule = stateful.rule(data=strategies.data())(step)
        return stateful.precondition(choices)(rule)

    return decorate


class Machine(stateful.RuleBasedStateMachine):
    def __init__(self, stage, counts):
        super().__init__()
        self.stage = stage
        self.counts = counts
        self.has_xl = stage.kind == "ovs" and "xenapi_url" not in stage.options
        self.twins = {}
        """By seat: another VM's device on br-int, with that seat's MAC."""
        self.damage_to = {}
        """By each plugged seat's number: the damage since its last repair."""

    def is_whole(self, seat):
        return self.damage_to.get(seat.number) == 0

    def can_start(self, seat):
        return seat.number in self.damage_to and not seat.devices

    def can_take_damage(self, seat):
        return self.damage_to.get(seat.number, MAX_DAMAGE) < MAX_DAMAGE

    @stateful.initialize()
    def begin_with_a_running_guest(self):
        seat = self.stage.seats[0]
        self.stage.call("plug", seat)
        self._require_mended(seat)
        self.stage.start_guest(seat)

    @seat_rule()
    def plug(self, seat):
        self.stage.call("plug", seat)
        self._require_mended(seat)

    @seat_rule(lambda self, seat: seat.number in self.damage_to)
    def unplug(self, seat):
        self._remove(seat)

    @seat_rule(can_start)
    def start_guest(self, seat):
        self.stage.start_guest(seat)

    @seat_rule(lambda self, seat: seat.devices)
    def stop_guest(self, seat):
        self.stage.stop_guest(seat)

    @seat_rule(lambda self, seat: len(seat.devices) == 2)
    def tap_leaves(self, seat):
        self.stage.drop_tap(seat)

    @seat_rule(can_take_damage)
    def outside_damage(self, seat):
        command = self.pick(damage.possible_on(self.stage))
        try:
            damage.inflict(self.stage, seat, command)
        except commands.RigError:
            if self.is_whole(seat):
                raise  # Only earlier damage excuses a missing target.
        self.damage_to[seat.number] += 1

    @seat_rule(lambda self, seat: self.damage_to.get(seat.number))
    def repair(self, seat):
        # It exits 1 while a new uplink waits for neutron.
        commands.run(
            *("xenbridge", "--config-file", self.stage.config_file),
            *("repair", seat.port.id),
            check=False,
        )
        self._require_mended(seat)

    @seat_rule(lambda self, seat: self.is_whole(seat) and self.stage.uses_ovs)
    def join_a_trunk_and_leave_it(self, seat):
        self.stage.call("plug", seat.but(bridge=f"tbr-{seat.number}"))
        self.stage.call("plug", seat)
        self._require_mended(seat)

    @seat_rule(lambda self, seat: self.is_whole(seat) and seat.devices)
    def plug_for_another_instance(self, seat):
        with pytest.raises(exceptions.ConflictError, match="of instance"):
            self.stage.call("plug", seat.but(vm=77))

    @seat_rule(
        lambda self, seat: self.has_xl and seat.number not in self.twins
    )
    def another_tenant_takes_the_same_address(self, seat):
        self.twins[seat.number] = self.stage.start_twin(seat)

    @seat_rule(lambda self, seat: self.has_xl and not seat.devices)
    def start_guest_on_br_int_and_plug(self, seat):
        self.stage.start_guest_on_br_int(seat)
        self.stage.call("plug", seat)
        self._require_mended(seat)

    @stateful.invariant()
    def other_tenants_stay_where_they_are(self):
        for twin in self.twins.values():
            assert self.stage.ovs.vsctl("port-to-br", twin.name) == "br-int"

    @stateful.invariant()
    def whole_wiring_works(self):
        for seat in self.stage.seats:
            if self.is_whole(seat) and seat.devices:
                self.stage.require_working(seat)
        self.stage.require_invariants()

    def teardown(self):
        for twin in self.twins.values():
            self.stage.stop_twin(twin)
        for seat in self.stage.seats:
            self._remove(seat)
        self.stage.require_bare()

    def _require_mended(self, seat):
        self.stage.require_confirmed(seat)
        self.damage_to[seat.number] = 0

    def _remove(self, seat):
        self.stage.call("unplug", seat)
        self.stage.stop_guest(seat)
        self.damage_to.pop(seat.number, None)


@pytest.mark.timeout(0)
def test_any_sequence_keeps_the_invariants(
    stage, seed, pytestconfig, record_property
):
    counts = collections.Counter()
    seeded = hypothesis.seed(seed)
    stateful.run_state_machine_as_test(
        seeded(lambda: Machine(stage, counts)),
        settings=hypothesis.settings(
            max_examples=pytestconfig.getoption("examples"),
            stateful_step_count=30,
            # A failure may leave the stage unfit for a replay.
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        ),
    )
    for item in counts.items():
        record_property(*item)

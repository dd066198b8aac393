# SPDX-License-Identifier: Apache-2.0
"""Mix starts, stops, moves and faults over two hosts, with real neutron."""

import contextlib
import functools
import os
import signal

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
import pytest

from os_vif_xenbridge.testing import commands
from tests.neutron.migration import checks

_RECEIVER = "migrate-receive", "os_vif_xenbridge.cli"


class Moves(stateful.RuleBasedStateMachine):
    """One guest, which has its autostart wherever a drain has taken it."""

    def __init__(self, guest, hosts, api, peer):
        super().__init__()
        self.guest, self.hosts, self.api, self.peer = guest, hosts, api, peer

    @property
    def home(self):
        return next(each for each in self.hosts if each.domains())

    @property
    def other(self):
        return self.hosts[self.home is self.hosts[0]]

    def start_a_second_copy(self):
        assert "xenbridge take-over" in self.guest.try_to_start(self.other)

    def stop_and_start_on_the_other_host(self):
        home, other = self.home, self.other
        home.run("xl", "destroy", self.guest.name)
        if self.guest.try_to_start(other):
            assert not self.guest.try_to_start(home)

    def migrate_plainly(self):
        self.guest.migrate_plainly(self.home, self.other)

    def drain(self, kill_at=None):
        source, target = self.home, self.other
        had_autostart = bool(source.autostart_entries())
        reached = source.stages / f"{kill_at}.reached"
        with (
            source.held_at(kill_at),
            checks.migrating(source, self.guest, target.name) as command,
        ):
            commands.wait_until(
                lambda: reached.exists() or command.poll() is not None,
                "the move",
                180,
            )
            command.kill()
            for pid in target.processes(*_RECEIVER):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        commands.wait_until(
            lambda: not source.processes("xl", "migrate"), "the toolstack", 90
        )
        assert self.home.autostart_entries() or not had_autostart

    def restart_daemons(self):
        for host in self.hosts:
            host.daemon.kill()
            host.daemon.start()

    def reboot_its_host(self):
        home = self.home
        assert home.reboot() == ""
        if not home.autostart_entries():
            assert not self.guest.try_to_start(home)
        assert self.home is home

    def reboot_the_other_host(self):
        self.other.reboot()

    def lose_or_regain_neutron(self):
        self.api.is_cut = not self.api.is_cut

    # With a rule for each, Hypothesis would use only a few in one example.
    @stateful.rule(
        step=st.sampled_from(
            [
                lose_or_regain_neutron,
                start_a_second_copy,
                stop_and_start_on_the_other_host,
                migrate_plainly,
                drain,
                functools.partial(drain, kill_at="copying"),
                functools.partial(drain, kill_at="committed"),
                restart_daemons,
                reboot_its_host,
                reboot_the_other_host,
            ]
        )
    )
    def take(self, step):
        step(self)

    @stateful.invariant()
    def runs_once(self):
        assert sum(len(each.domains()) for each in self.hosts) == 1

    def teardown(self):
        self.api.is_cut = False
        checks.assert_at_rest(
            self.guest, self.home, self.other, self.peer, patience=90
        )


@pytest.mark.parametrize(
    ("examples", "steps"),
    [(2, 14), pytest.param(8, 20, marks=pytest.mark.soak)],
)
def test_a_guest_runs_once_with_its_port_and_its_autostart(
    net, boot, source, target, api, examples, steps
):
    api.role, guest = "service", boot()
    guest.autostart(source)
    # A host that has never had the guest knows nothing without neutron.
    assert not guest.migrate_plainly(source, target)
    stateful.run_state_machine_as_test(
        lambda: Moves(guest, (source, target), api, net.peer),
        settings=hypothesis.settings(
            max_examples=examples,
            stateful_step_count=steps,
            derandomize=True,
            deadline=None,
            # An example cannot be repeated exactly, so none is shrunk.
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.debug,
        ),
    )

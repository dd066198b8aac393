# SPDX-License-Identifier: Apache-2.0
"""Mix starts, stops, moves and faults over two hosts, with real neutron."""

import contextlib
import os
import signal

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
import pytest

from os_vif_xenbridge.testing import commands
from tests.neutron.migration import checks

either = st.sampled_from([0, 1])


class Moves(stateful.RuleBasedStateMachine):
    """One guest, which has its autostart wherever a drain has taken it."""

    def __init__(self, guest, hosts, api, peer):
        super().__init__()
        self.guest, self.hosts, self.api, self.peer = guest, hosts, api, peer

    @property
    def home(self):
        """Return the host that runs the guest, or None."""
        return next((each for each in self.hosts if each.domains()), None)

    @property
    def other(self):
        return self.hosts[self.home is self.hosts[0]]

    @stateful.rule(host=either)
    def start(self, host):
        if not self.hosts[host].domains():
            refusal = self.guest.try_to_start(self.hosts[host])
            assert not refusal or "xenbridge take-over" in refusal

    @stateful.precondition(lambda self: self.home)
    @stateful.rule()
    def stop_and_start_on_the_other_host(self):
        home, other = self.home, self.other
        home.run("xl", "destroy", self.guest.name)
        if self.guest.try_to_start(other):
            assert not self.guest.try_to_start(home)

    @stateful.precondition(lambda self: self.home)
    @stateful.rule()
    def migrate_plainly(self):
        self.guest.migrate_plainly(self.home, self.other)
        assert self.home

    @stateful.precondition(lambda self: self.home)
    @stateful.rule(
        role=st.sampled_from(["service", "admin"]),
        kill_at=st.sampled_from([None, "copying", "committed"]),
    )
    def drain(self, role, kill_at):
        source, target, self.api.role = self.home, self.other, role
        had_autostart = bool(source.autostart_entries())
        with (
            source.held_at(kill_at or "no-stage"),
            checks.migrating(source, self.guest, target.name) as command,
        ):
            reached = source.stages / f"{kill_at}.reached"
            commands.wait_until(
                lambda: reached.exists() or command.poll() is not None,
                "the move",
                180,
            )
            command.kill()
            for pid in target.processes("migrate-receive", _COMMAND):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        commands.wait_until(
            lambda: not source.processes("xl", "migrate"), "the toolstack", 90
        )
        assert self.home.autostart_entries() or not had_autostart

    @stateful.rule(host=either)
    def restart_daemon(self, host):
        self.hosts[host].daemon.kill()
        self.hosts[host].daemon.start()

    @stateful.rule(host=either)
    def reboot(self, host):
        host, home = self.hosts[host], self.home
        refusals = host.reboot()
        if host is home and host.autostart_entries():
            assert (refusals, self.home) == ("", home)
        elif host is home:
            assert not self.guest.try_to_start(home)

    @stateful.rule()
    def lose_or_regain_neutron(self):
        self.api.is_cut = not self.api.is_cut

    @stateful.invariant()
    def runs_once(self):
        assert sum(len(each.domains()) for each in self.hosts) == 1

    def teardown(self):
        self.api.is_cut = False
        checks.assert_at_rest(
            self.guest, self.home, self.other, self.peer, patience=120
        )


_COMMAND = "os_vif_xenbridge.cli"


@pytest.mark.parametrize(
    ("examples", "steps"),
    [(2, 8), pytest.param(8, 16, marks=pytest.mark.soak)],
)
def test_a_guest_runs_once_with_its_port_and_its_autostart(
    net, boot, source, target, api, examples, steps
):
    guest = boot()
    guest.autostart(source)
    stateful.run_state_machine_as_test(
        lambda: Moves(guest, (source, target), api, net.peer),
        settings=hypothesis.settings(
            max_examples=examples,
            stateful_step_count=steps,
            derandomize=True,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.debug,
        ),
    )

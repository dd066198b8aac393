# SPDX-License-Identifier: Apache-2.0
"""What must hold for any facts, even those that no host should have."""

import dataclasses
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from os_vif_xenbridge.model.proof import Proof
from os_vif_xenbridge.model.snapshot import XapiState
from os_vif_xenbridge.model.wiring import OPEN, SHUT
from os_vif_xenbridge.reconcile import actions
from os_vif_xenbridge.reconcile.decide import decide
from os_vif_xenbridge.reconcile.facts import Domain, Role
from os_vif_xenbridge.reconcile.notes import PortNotes
from tests.unit.reconcile import facts as f

many = settings(max_examples=400)


def one_of(*values):
    return st.sampled_from(values)


answers = st.builds(
    f.answer,
    mtu=one_of(1500, 9000),
    has_live_agent=one_of(True, True, False),
    host=one_of("xen2", "xen1", "xen1.example.com", ""),
    status=one_of("ACTIVE", "DOWN"),
    profile=one_of({}, {"migrating_to": "xen1"}, {"migrating_to": "xen2"}),
)
nics = st.builds(
    f.nic,
    devices=one_of([f.DEVICE], []),
    link=st.builds(f.link, gate=one_of(OPEN, SHUT)),
    proof=one_of(Proof(), Proof(), Proof(SHUT, "it has no firewall"), None),
    xapi=st.builds(XapiState, runs_here=st.booleans()),
    differences=one_of([], [f.MISSING]),
)
any_facts = st.builds(
    f.facts,
    role=one_of(Role.DAEMON, Role.DAEMON, *Role),
    settings=one_of(f.XL, f.POOL, f.NOVA),
    nic=nics | st.none(),
    lost=one_of([], [f.DEVICE]),
    notes=one_of(
        PortNotes(used=f.USED),
        PortNotes(arrival=f.ARRIVAL),
        PortNotes(arrival=f.ARRIVAL, bound_for=1),
        PortNotes(arrival=f.ARRIVAL, bound_for=99),
        PortNotes(arrival=f.ARRIVAL, has_mover=True),
        PortNotes(departure=f.DEPARTURE, used=f.USED),
        PortNotes(used=f.USED, has_moved_away=True),
        PortNotes(),
    ),
    domain=one_of(Domain.RUNNING, *Domain, None),
    answer=answers | one_of(f.DELETED),
    unchanged_for=one_of(100, 0, 2, 20),
    announcement_age=one_of(0, math.inf),
)
unknown_answers = one_of(
    {"is_neutron_down": True},
    {"answer_age": 1000},
    {"answer": None, "answer_age": math.inf},
)


def action_for(facts, **changes):
    return decide(dataclasses.replace(facts, **changes)).action


def is_release(action):
    return isinstance(action, actions.Unplug) and action.summary


@many
@given(any_facts, unknown_answers)
def test_without_a_new_answer_no_binding_or_mark_changes(facts, unknown):
    action = action_for(facts, **unknown)
    assert not isinstance(action, actions.NeutronAction)
    assert not is_release(action)
    if isinstance(action, actions.Plug) and facts.nic and not facts.lost:
        assert action.wiring == facts.nic.wiring


@many
@given(any_facts)
def test_with_its_guest_unknown_no_binding_moves(facts):
    action = action_for(facts, domain=None)
    is_old_share = isinstance(action, actions.Unshare)
    assert not isinstance(action, actions.NeutronAction) or (
        is_old_share and not facts.notes.moving_guest
    )


@many
@given(any_facts)
def test_a_port_goes_only_with_its_guest(facts):
    action, answer = action_for(facts), facts.answer
    if isinstance(action, actions.Unplug):
        assert not facts.nic.is_in_use
    if is_release(action):
        assert (answer.port.host, answer.has_live_agent) == ("xen2", True)
    if isinstance(action, actions.Take):
        assert facts.domain in (Domain.RUNNING, Domain.PAUSED)
        assert answer.has_live_agent


@many
@given(any_facts)
def test_a_gate_follows_its_proof_and_nothing_else(facts):
    action, nic = action_for(facts), facts.nic
    if isinstance(action, actions.SetGate):
        assert action.gate == nic.proof.gate
    elif nic and nic.proof and facts.role.opens_gates and not nic.differences:
        assert nic.link.gate == nic.proof.gate


@many
@given(any_facts)
def test_no_wait_spins_or_lasts_for_ever(facts):
    if isinstance(action := action_for(facts), actions.Wait):
        assert 0 < action.seconds <= 30
        assert action.obstacle

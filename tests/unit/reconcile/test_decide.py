# SPDX-License-Identifier: Apache-2.0
"""The table of decisions. Each row has the facts that are not the usual."""

import dataclasses
import math

import pytest

from os_vif_xenbridge.model.pool import Placement
from os_vif_xenbridge.model.proof import AgentFirewall, Driver, Manager, Proof
from os_vif_xenbridge.model.wiring import SHUT, Kind
from os_vif_xenbridge.reconcile import actions, wanted
from os_vif_xenbridge.reconcile.decide import decide, starts
from os_vif_xenbridge.reconcile.facts import Domain, Role
from os_vif_xenbridge.reconcile.notes import Kind as NoteKind
from os_vif_xenbridge.reconcile.notes import Note, PortNotes
from os_vif_xenbridge.reconcile.start import Claim, Holder, Start
from os_vif_xenbridge.xen.guest_config import BridgeKey
from tests.unit.reconcile import facts as f
from tests.unit.reconcile.facts import answer, facts, idle, link, nic

OLD_ANSWER = {"answer_age": 200}
OUTAGE = {"is_neutron_down": True}
NOT_ANNOUNCED = {"announcement_age": math.inf}
DAMAGED = {"nic": nic(differences=[f.MISSING])}
NO_PROOF = Proof(SHUT, "it has no firewall")
UNFILTERED = {"nic": nic(proof=NO_PROOF)}
WAITING = {"nic": nic(link=link(gate=SHUT), proof=NO_PROOF)}
EXPIRING = {"nic": nic(proof=Proof(SHUT, "it is old", is_expiring=True))}
PROVEN = {"nic": nic(link=link(gate=SHUT))}
REFUSED_ONCE = {
    "nic": nic(
        link=link(gate=SHUT),
        proof=Proof(SHUT, "it has no rules", needs_new_uplink=True),
    )
}
PATCH_UNDER_OVN = {"nic": nic(link=link(is_patch_under_ovn=True))}
LOST = {"nic": None, "lost": [f.DEVICE]}
ELSEWHERE = {"answer": answer(host="xen2")}
TWIN = dataclasses.replace(f.DEVICE, name="vif8.0", domain_uuid="another")


def in_words(action):
    if isinstance(action, actions.Wait):
        return "ask neutron" if action.asks_neutron else "wait"
    if isinstance(action, actions.SetGate):
        return "shut" if action.gate == SHUT else "open"
    if isinstance(action, actions.Detour):
        return "detour" if action.is_wanted else "end detour"
    if isinstance(action, actions.ChangeNotes):
        verb = "write" if action.write else "forget"
        return f"{verb} {(action.write or action.forget).kind.name}"
    return type(action).__name__ if action else "nothing"


def table(usual, **rows):
    """Make a test of rows: the facts, and the action in words."""

    @pytest.mark.parametrize("name", rows)
    def test(name):
        given, expected = rows[name]
        assert in_words(decide(facts(**usual | given)).action) == expected

    return test


test_a_port_that_stays = table(
    {},
    healthy=({}, "nothing"),
    first_use=({"notes": PortNotes()}, "write USED"),
    not_asked_yet=({"notes": PortNotes(), "answer": None}, "ask neutron"),
    never_bound_here=({"notes": PortNotes()} | ELSEWHERE, "nothing"),
    unplugged=({"nic": None}, "forget USED"),
    device_came_up=({"has_come_up": True}, "Announce"),
    damaged=(DAMAGED, "Plug"),
    damaged_a_moment_ago=(DAMAGED | {"unchanged_for": 0}, "wait"),
    damaged_in_an_outage=(DAMAGED | OUTAGE, "Plug"),
    damaged_and_idle=({"nic": idle(differences=[f.MISSING])}, "nothing"),
    damaged_and_deleted=(DAMAGED | {"answer": f.DELETED}, "nothing"),
    damaged_and_moved=(DAMAGED | ELSEWHERE, "nothing"),
    damaged_without_vswitchd=(DAMAGED | {"is_vswitchd_down": True}, "nothing"),
    unreadable=({"nic": None, "unreadable": f.MISSING}, "nothing"),
    deleted_long_ago=({"answer": f.DELETED} | OLD_ANSWER, "ask neutron"),
    new_mtu=({"answer": answer(mtu=9000)}, "Plug"),
    plug_is_newer=({"answer": answer(mtu=9000)} | OLD_ANSWER, "ask neutron"),
    new_mtu_then_outage=({"answer": answer(mtu=9000)} | OUTAGE, "nothing"),
    new_mtu_under_nova=(
        {"answer": answer(mtu=9000, server_id=f.GUEST)},
        "nothing",
    ),
    limit=({"nic": nic(link=link(has_limit_on_patch=True))}, "Plug"),
    patch_under_ovn=(PATCH_UNDER_OVN, "Plug"),
    patch_by_choice=(
        PATCH_UNDER_OVN
        | {"settings": dataclasses.replace(f.XL, link_type="patch")},
        "nothing",
    ),
)

test_the_gate = table(
    {},
    unfiltered=(UNFILTERED, "shut"),
    unfiltered_in_an_outage=(UNFILTERED | OUTAGE, "shut"),
    idle_and_unfiltered=({"nic": idle(proof=NO_PROOF)}, "shut"),
    waiting_for_a_day=(WAITING | {"unchanged_for": 86400}, "wait"),
    no_rarp_while_shut=(WAITING | {"has_come_up": True}, "wait"),
    proven=(PROVEN | {"has_come_up": True}, "open"),
    proven_under_nova=(PROVEN | {"role": Role.PLUGIN}, "open"),
    not_read=({"nic": nic(link=link(gate=SHUT), proof=None)}, "nothing"),
    agent_has_restarted=(EXPIRING, "shut"),
    agent_is_updating_it=(EXPIRING | {"unchanged_for": 0}, "wait"),
    refused_once=(REFUSED_ONCE, "Plug"),
    refused_a_moment_ago=(REFUSED_ONCE | {"unchanged_for": 0}, "wait"),
)

test_the_plugin = table(
    {"role": Role.PLUGIN},
    damaged=(DAMAGED, "nothing"),
    device_came_up=({"has_come_up": True}, "Announce"),
    mirror=({"nic": nic(link=link(has_mirror_on_patch=True))}, "Plug"),
)

test_lost_marks = table(
    LOST,
    daemon=({}, "Plug"),
    repair=({"role": Role.OPERATOR}, "Plug"),
    outage=(OUTAGE, "Plug"),
    not_asked_yet=(OLD_ANSWER | {"unchanged_for": 1}, "ask neutron"),
    deleted=({"answer": f.DELETED}, "nothing"),
    moved=(ELSEWHERE, "nothing"),
    by_force=({"notes": PortNotes(unplugged=f.UNPLUGGED)}, "nothing"),
    two_guests=({"lost": [f.DEVICE, TWIN]}, "nothing"),
)

test_a_guest_that_has_left = table(
    {"nic": idle(), "unchanged_for": 10} | ELSEWHERE,
    moved=({}, "Unplug"),
    only_stopped=({"answer": answer()}, "wait"),
    never_ran_here=({"notes": PortNotes()}, "nothing"),
    still_runs=({"nic": nic()}, "nothing"),
    old_answer=(OLD_ANSWER, "ask neutron"),
    outage=(OUTAGE, "ask neutron"),
    unbound=({"answer": answer(host="", vif_type="unbound")}, "wait"),
    our_full_name=({"answer": answer(host="XEN1.example.com")}, "wait"),
    our_agent_is_dead=(
        {"answer": answer(host="xen2", has_live_agent=False)},
        "wait",
    ),
    coming_back=(
        {"answer": answer(host="xen2", profile={"migrating_to": "xen1"})},
        "wait",
    ),
    under_nova=({"answer": answer(host="xen2", server_id=f.GUEST)}, "nothing"),
)

test_an_arrival = table(
    {
        "notes": PortNotes(arrival=f.ARRIVAL),
        "domain": Domain.RUNNING,
    }
    | ELSEWHERE,
    runs=({}, "Take"),
    not_announced=(NOT_ANNOUNCED, "Announce"),
    undecided_handshake=({"domain": Domain.HELD}, "wait"),
    left_paused=({"domain": Domain.PAUSED}, "Take"),
    paused_for_a_moment=(
        {"domain": Domain.PAUSED, "unchanged_for": 1},
        "wait",
    ),
    still_copied_by_libvirt=({"domain": Domain.PAUSED, "nic": idle()}, "wait"),
    toolstack_unknown=({"domain": None}, "wait"),
    command_is_alive=(
        {"notes": PortNotes(arrival=f.ARRIVAL, has_mover=True)},
        "wait",
    ),
    outage=(OUTAGE, "ask neutron"),
    agent_is_dead=(
        {"answer": answer(host="xen2", has_live_agent=False)},
        "wait",
    ),
    not_filtered=(UNFILTERED, "shut"),
    at_its_gate=(WAITING | NOT_ANNOUNCED, "Take"),
    deleted=({"answer": f.DELETED}, "forget ARRIVAL"),
    rebooting=({"domain": Domain.ABSENT, "unchanged_for": 1}, "wait"),
    never_came=({"domain": Domain.ABSENT, "nic": idle()}, "Unplug"),
    and_is_unplugged=({"domain": Domain.ABSENT, "nic": None}, "CancelArrival"),
    not_sent_yet=(
        {"domain": Domain.ABSENT, "nic": idle(), "role": Role.MOVER},
        "wait",
    ),
)

test_an_arrival_that_is_bound = table(
    {
        "notes": PortNotes(arrival=f.ARRIVAL, bound_for=1),
        "domain": Domain.RUNNING,
    },
    active=({}, "forget ARRIVAL"),
    announced_before_that=({"announcement_age": 5}, "Announce"),
    filtered=(PROVEN, "open"),
    never_filtered=(WAITING, "wait"),
    down=({"answer": answer(status="DOWN")}, "wait"),
    down_for_long=(
        {
            "answer": answer(status="DOWN"),
            "notes": PortNotes(arrival=f.ARRIVAL, bound_for=60),
        },
        "Take",
    ),
    down_under_ovn=(
        {
            "answer": answer(status="DOWN"),
            "nic": nic(link=link(manager=Manager.OVN)),
            "notes": PortNotes(arrival=f.ARRIVAL, bound_for=6),
        },
        "Plug",
    ),
    corrected_by_the_operator=(ELSEWHERE, "forget ARRIVAL"),
)

EMPTY = {"nic": idle(), "detour_age": math.inf}
ARRIVING = {"notes": PortNotes(arrival=f.ARRIVAL, has_mover=True)}

test_a_detour = table(
    EMPTY | ARRIVING,
    on_the_target=({}, "detour"),
    on_the_source=({"notes": PortNotes(departure=f.DEPARTURE)}, "detour"),
    only_stopped=({"notes": PortNotes(used=f.USED)}, "nothing"),
    not_wired_yet=({"nic": idle(link=link(uplink=None))}, "wait"),
    just_made=({"detour_age": 1}, "wait"),
    about_to_expire=({"detour_age": 6}, "detour"),
    new_tag=({"detour_age": 1, "unchanged_for": 0}, "detour"),
    guest_has_come=({"nic": nic(), "detour_age": 1}, "end detour"),
)

SHARED = {"answer": answer(profile={"migrating_to": "xen2"})}

test_a_share = table(
    SHARED,
    of_no_move=({}, "Unshare"),
    of_release_2=(
        {"answer": answer(device_owner="xenbridge:to=xen2:compute:a")},
        "Unshare",
    ),
    of_a_move=(
        {
            "notes": PortNotes(
                departure=f.DEPARTURE, used=f.USED, has_mover=True
            )
        },
        "wait",
    ),
    of_a_guest_that_has_left=(
        {"notes": PortNotes(used=f.USED, has_moved_away=True)},
        "nothing",
    ),
    of_nova=(
        {
            "answer": answer(
                profile={"migrating_to": "xen2"}, device_owner="compute:nova"
            )
        },
        "nothing",
    ),
)

test_a_departure = table(
    {
        "notes": PortNotes(departure=f.DEPARTURE, used=f.USED),
        "domain": Domain.RUNNING,
    },
    stayed=({}, "CancelDeparture"),
    not_announced=(NOT_ANNOUNCED, "Announce"),
    outage=(OUTAGE, "ask neutron"),
    undecided_handshake=({"domain": Domain.HELD}, "wait"),
    left=({"domain": Domain.ABSENT, "nic": idle()} | ELSEWHERE, "Unplug"),
    not_taken_yet=({"domain": Domain.ABSENT, "nic": idle()}, "wait"),
)

PLACED = dataclasses.replace(nic().wiring, waiting_bridge="xbn0")
ANOTHERS = dataclasses.replace(PLACED, instance_id=f.PORT)

test_a_pool_member = table(
    {
        "role": Role.MEMBER,
        "placement": Placement(PLACED),
        "nic": dataclasses.replace(nic(), wiring=PLACED),
    },
    healthy=({}, "nothing"),
    after_a_reboot=({"nic": None}, "Plug"),
    converted=({"nic": nic()}, "Plug"),
    moved_away=({"placement": Placement(None)}, "Unplug"),
    taken_over=({"placement": Placement(ANOTHERS)}, "Unplug"),
    xapi_unknown=({"placement": None}, "nothing"),
)


def start(key=f.PORT, **fields):
    usual = {"device": f.DEVICE, "first_name": f.DEVICE.name}
    return {"start": Start(key=BridgeKey.parse(key), **usual | fields)}


INCOMING_IN_AN_OUTAGE = start(is_incoming=True, is_neutron_down=True)

test_a_start = table(
    {"nic": idle()} | start(),
    plugged=({}, "Attach"),
    not_plugged=({"nic": None}, "Attach"),
    its_second_device=({"users": [f.DEVICE]}, "Attach"),
    second_guest=({"users": [TWIN]}, "Refuse"),
    wrong_mac=(start(answer=answer(mac="fa:16:3e:00:00:99")), "Refuse"),
    wrong_kind=(start(f"{f.PORT}:linux/brq1"), "Refuse"),
    deleted=(start(answer=f.DELETED), "Refuse"),
    not_a_guests=(start(answer=answer(device_owner="network:dhcp")), "Refuse"),
    cannot_be_bound=(
        start(answer=answer(vif_type="binding_failed")),
        "Refuse",
    ),
    outage=(start(is_neutron_down=True) | {"nic": None}, "Attach"),
    move_in_an_outage=(INCOMING_IN_AN_OUTAGE | {"nic": None}, "Refuse"),
    the_same_but_wired=(INCOMING_IN_AN_OUTAGE, "Attach"),
)


def elsewhere(holder, **fields):
    return start(answer=answer(host="xen2"), claim=Claim(holder, **fields))


MOVED_AWAY = {"notes": PortNotes(has_moved_away=True)}
UNCHECKED = Note(NoteKind.UNCHECKED, f.XL.hypervisor_key, f.PORT)
NO_CREDENTIALS = {"has_credentials": False}

test_a_second_copy = table(
    {"nic": idle()} | start(),
    runs_there=(elsewhere(Holder.RUNS_IT), "Refuse"),
    nobody_knows=(elsewhere(Holder.UNKNOWN), "Refuse"),
    one_nic_was_given=(elsewhere(Holder.REFUSES, lives_here=True), "Attach"),
    half_moved=(elsewhere(Holder.RUNS_IT, lives_here=True), "Refuse"),
    noted=(MOVED_AWAY | start(is_neutron_down=True), "Refuse"),
    not_taken_yet=(MOVED_AWAY | start(answer=answer()), "Refuse"),
    comes_back=(MOVED_AWAY | start(is_incoming=True), "Attach"),
    by_hand=(MOVED_AWAY | NO_CREDENTIALS, "Attach"),
    at_boot=(
        MOVED_AWAY | NO_CREDENTIALS | start(claim=Claim(autostarts=True)),
        "Refuse",
    ),
    another_instances_port=(
        start(is_incoming=True, answer=answer(host="xen3", device_id=f.PORT)),
        "Refuse",
    ),
)


@pytest.mark.parametrize("autostarts", [False, True])
@pytest.mark.parametrize("holder", Holder)
def test_which_starts_take_a_port(holder, autostarts):
    take = starts.binding(elsewhere(holder, autostarts=autostarts)["start"])
    free = (
        {Holder.RELEASED_IT}
        if autostarts
        else {Holder.RELEASED_IT, Holder.DEAD}
    )
    assert bool(take) == (holder in free)


def test_only_a_first_start_without_neutron_is_checked_later():
    given = start(is_neutron_down=True) | {"nic": idle()}
    assert decide(facts(**given)).action.note is None
    assert decide(facts(**given, notes=PortNotes())).action.note == UNCHECKED


test_an_unchecked_start = table(
    {"notes": PortNotes(unchecked=UNCHECKED)} | ELSEWHERE,
    bound_elsewhere=({}, "Reclaim"),
    outage=(OUTAGE, "ask neutron"),
    bound_here=({"answer": answer()}, "forget UNCHECKED"),
    has_stopped=({"nic": idle()}, "forget UNCHECKED"),
    another_instances=(
        {"answer": answer(host="xen2", device_id=f.PORT)},
        "forget UNCHECKED",
    ),
)


def test_neutrons_facts_win_over_the_mark():
    details = {"bridge_name": "tbr-1"}
    newer = answer(mtu=9000, mac="fa:16:3e:00:00:99", vif_details=details)
    assert decide(facts(answer=newer)).action.wiring == dataclasses.replace(
        f.WIRING, mtu=9000, mac=newer.port.mac, integration_bridge="tbr-1"
    )


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ({}, Kind.OVS),
        ({"answer": answer(vif_details={"ovs_hybrid_plug": 1})}, Kind.HYBRID),
        (
            OUTAGE | {"firewall": AgentFirewall(Driver.IPTABLES, "of rules")},
            Kind.HYBRID,
        ),
    ],
)
def test_a_restored_port_gets_the_kind_that_its_firewall_needs(given, kind):
    wiring = decide(facts(**LOST | given)).action.wiring
    assert (wiring.kind, wiring.instance_id) == (kind, f.GUEST)


@pytest.mark.parametrize(
    ("port", "code"),
    [
        ({"host": ""}, "not-bound-here"),
        ({"vif_type": "binding_failed"}, "not-bound-here"),
        ({"vif_details": {"ovs_hybrid_plug": True}}, "wrong-kind"),
        ({"vif_details": {"bridge_name": "tbr-a b"}}, "neutron-unknown"),
        ({"vif_details": {"bridge_name": 7}}, "neutron-unknown"),
        ({"mtu": 9000, "server_id": f.GUEST}, "outdated"),
    ],
)
def test_what_cannot_be_followed_is_only_reported(port, code):
    _, findings, action = decide(facts(answer=answer(**port)))
    assert ([each.code.value for each in findings], action) == ([code], None)


@pytest.mark.parametrize(
    ("found", "in_binding", "right"),
    [
        ("br-int", "tbr-1", "tbr-1"),
        ("tbr-1", "br-int", "br-int"),
        ("br-mine", "br-int", "br-mine"),
        ("tbr-1", None, "tbr-1"),
    ],
)
def test_only_a_trunk_changes_the_bridge(found, in_binding, right):
    assert wanted.bridge_for(found, in_binding) == right

# SPDX-License-Identifier: Apache-2.0
"""What holds of every plan, whatever the switch looks like."""

from hypothesis import assume, given

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.wiring import Kind, LinkType
from os_vif_xenbridge.ovs.plan import plug, unplug
from tests.unit.ovs import hosts


def of_others(switch):
    """Return br-int, and the rows of the bystanders and their guests."""
    signs = (
        "br-int",
        *(f"0000000{n}" for n in "23"),
        "2.0",
        "3.0",
        "d-2",
        "d-3",
    )
    return {
        label: row
        for label, row in switch.settings().items()
        if any(sign in label for sign in signs)
    }


@given(hosts.cases())
def test_applying_a_plan_leaves_nothing_to_plan(case):
    switch, wanted = case
    assume(not switch.refusals(wanted))
    switch.plug(wanted)
    assert switch.planner(wanted).differences == []


@given(hosts.cases())
def test_a_plug_leaves_a_path_from_the_guest_to_one_uplink(case):
    switch, wanted = case
    assume(not switch.refusals(wanted))
    switch.plug(wanted)
    rows = switch.rows
    (uplink,) = rows.carriers(wanted.iface_id)
    assert (uplink.name, uplink.bridge, uplink.mark) == (
        wanted.uplink,
        wanted.integration_bridge,
        marks.encode(wanted),
    )
    if wanted.kind is Kind.HYBRID:
        return
    bridge, inner = (
        rows.bridge(wanted.interim_bridge),
        rows.port(wanted.inner_end),
    )
    assert (bridge.fail_mode, bridge.flood_vlans, bridge.datapath) == (
        "standalone",
        tuple(range(4096)),
        "system",
    )
    assert (
        rows.port(bridge.name).trunks
        == (rows.port(bridge.name).tag,)
        == (4095,)
    )
    is_patch = wanted.link_type is LinkType.PATCH
    for end, peer in ((inner, uplink), (uplink, inner)):
        assert (end.type, end.options) == (
            ("patch", {"peer": peer.name}) if is_patch else ("", {})
        )
    assert (inner.bridge, inner.tag) == (bridge.name, None)
    for guest in filter(None, map(rows.port, ("vif1.0", "tap1.0"))):
        # Under xl, only the bridge that the wiring names is searched.
        if guest.bridge != "br-int" or (guest.is_live and not wanted.is_trunk):
            assert (guest.bridge, guest.tag) == (bridge.name, None)
            assert (guest.mtu_request or guest.mtu) == wanted.mtu


@given(hosts.cases())
def test_no_plan_touches_another_ports_rows(case):
    switch, wanted = case
    before = of_others(switch)
    switch.plug(wanted)
    assert of_others(switch) == before
    switch.commit(unplug.plan(wanted.port_id, None, switch.rows).changes)
    assert of_others(switch) == before


@given(hosts.cases())
def test_an_undo_restores_the_start(case):
    switch, wanted = case
    start = switch.settings()
    written = switch.plug(wanted)
    # A patch port returns a transaction after it has gone.
    for _ in range(2):
        switch.commit(unplug.reversal(wanted.port_id, written, switch.rows))
    assert switch.settings() == start
    assert unplug.reversal(wanted.port_id, written, switch.rows) == []


@given(hosts.cases())
def test_an_unplug_leaves_nothing_of_the_port(case):
    switch, wanted = case
    assume(not switch.refusals(wanted))
    switch.plug(wanted)
    switch.commit(unplug.plan(wanted.port_id, None, switch.rows).changes)
    assert wanted.port_id[:11] not in str(switch.settings())
    assert switch.rows.bridge(f"{hosts.TRUNK[:-1]}1") is None


@given(hosts.cases())
def test_the_rows_that_bear_on_a_port_give_the_same_plan(case):
    switch, wanted = case
    few = plug.relevant_rows(wanted, switch.rows)
    assert switch.planner(wanted, few) == switch.planner(wanted)

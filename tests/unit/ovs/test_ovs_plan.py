# SPDX-License-Identifier: Apache-2.0
"""The OVS planners' answers to particular hosts."""

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import Layout
from os_vif_xenbridge.model.wiring import Create, Kind, LinkType
from os_vif_xenbridge.ovs.plan import adopt, unplug
from os_vif_xenbridge.ovs.snapshot import Bridge
from tests.unit.ovs.hosts import (
    NOW,
    TRUNK,
    Switch,
    dead,
    device,
    patch,
    wiring,
)

ONE = wiring()
MARK = {marks.KEY: marks.encode(ONE)}
MAC = {"attached-mac": ONE.mac}
ID = {"iface-id": ONE.port_id}
OTHERS = {marks.KEY: marks.encode(wiring(2))}
HYBRID = wiring(kind=Kind.HYBRID)
DEAD_VLAN = {"tag": 4095, "vlan_mode": "trunk", "trunks": (4095,)}


def plugged(wanted=ONE, *rows, **options):
    switch = Switch(*rows, **options)
    switch.plug(wanted)
    return switch


def codes(switch, wanted=ONE):
    return [(d.code, d.harmless) for d in switch.planner(wanted).differences]


def test_first_plug_writes_what_the_host_format_says():
    rows = plugged(under_xapi=True).settings()
    assert rows[f"bridge {ONE.interim_bridge}"] == {
        "datapath_type": "system",
        "fail_mode": "standalone",
        "flood_vlans": tuple(range(4096)),
        "other_config": {
            "hwaddr": naming.local_port_mac(ONE.port_id),
            "forward-bpdu": "true",
        },
        "external_ids": MARK | {"xenbridge-since": str(NOW)},
    }
    local = DEAD_VLAN | {"type": "internal", "mtu_request": 1500}
    assert local.items() <= rows[f"port {ONE.interim_bridge}"].items()
    assert rows[f"port {ONE.inner_end}"]["external_ids"] == MARK
    assert DEAD_VLAN.items() <= rows[f"port {ONE.uplink}"].items()
    assert rows[f"port {ONE.uplink}"]["external_ids"] == MARK | MAC | ID | {
        "iface-status": "active",
        "vm-uuid": ONE.instance_id,
        "xs-vif-uuid": ONE.port_id,
        "xenbridge-since": str(NOW),
    }


@pytest.mark.parametrize(
    "fields", [{"isolate": False}, {"integration_bridge": TRUNK}]
)
def test_uplinks_that_are_not_born_on_the_dead_vlan(fields):
    assert plugged(wiring(**fields)).rows.port(ONE.uplink).tag is None


def test_neutrons_tag_is_kept_but_does_not_travel_to_another_bridge():
    switch = plugged(ONE, Bridge(name="br-two"))
    switch.edit(switch.rows.port(ONE.uplink), tag=5)
    assert codes(switch) == []
    switch.plug(wiring(integration_bridge="br-two"))
    assert switch.rows.port(ONE.uplink).tag == 4095


@pytest.mark.parametrize(
    ("wanted", "rows", "code"),
    [
        (wiring(integration_bridge="br-no"), [], Code.NO_INTEGRATION_BRIDGE),
        (
            ONE,
            [Bridge(name="br-int", external_ids=OTHERS)],
            Code.NO_INTEGRATION_BRIDGE,
        ),
        (wiring(datapath_type="netdev"), [], Code.DATAPATH),
        (ONE, [Bridge(name=ONE.interim_bridge)], Code.NAME_TAKEN),
        (ONE, [device(ONE.interim_bridge, "br-int")], Code.NAME_TAKEN),
        (ONE, [device(ONE.uplink, "br-int", OTHERS)], Code.NAME_TAKEN),
        (ONE, [device(ONE.inner_end, "br-int")], Code.NAME_TAKEN),
        (
            wiring(create=Create.PORT),
            [device(ONE.vif_name, "br-int", {"iface-id": "x"})],
            Code.NAME_TAKEN,
        ),
        (ONE, [device("rival", "br-int", ID)], Code.SECOND_CARRIER),
        (ONE, [patch("tpi-1", "br-int", "tpt-1", ID)], Code.SECOND_CARRIER),
        (
            ONE,
            [device("vif1.0", "br-int", ID, type="internal")],
            Code.SECOND_CARRIER,
        ),
        (HYBRID, [device(HYBRID.uplink, "br-int", OTHERS)], Code.NAME_TAKEN),
        (
            HYBRID,
            [device(HYBRID.uplink, "br-int", {"iface-id": "x"})],
            Code.NAME_TAKEN,
        ),
        (
            HYBRID,
            [Bridge(name=ONE.interim_bridge, external_ids=MARK)],
            Code.WRONG_TYPE,
        ),
    ],
)
def test_what_rules_a_plug_out(wanted, rows, code):
    assert Switch(*rows).refusals(wanted) == [code]


@pytest.mark.parametrize(
    "rows",
    [
        [("vif1.0", {})],
        [
            ("vif1.0", {"xen-vm-name": "web"}),
            ("vif1.1", {"xen-vm-name": "web"}),
        ],
        [("vif1.0", {"xen-vm-name": "web-dm"})],
        [
            ("vif1.0", ID | {"xen-vm-name": "db"}),
            ("vif2.0", {"xen-vm-name": "db-dm"}),
        ],
    ],
)
def test_devices_in_doubt_rule_a_plug_out(rows):
    switch = Switch(*(device(name, "br-int", MAC | ids) for name, ids in rows))
    assert switch.refusals(wiring(instance_name="web")) == [
        Code.AMBIGUOUS_DEVICE
    ]


@pytest.mark.parametrize(
    ("vouching", "ids", "follows"),
    [
        (device, {}, True),
        (device, {"xen-vm-uuid": "b"}, False),
        (device, {"xen-vm-uuid": "a", "xen-vm-name": "renamed"}, True),
        (dead, {"xen-vm-uuid": "a"}, True),
        (dead, {"xen-vm-uuid": "b"}, False),
        (dead, {}, False),
    ],
)
def test_a_row_vouches_only_for_a_device_of_its_own_vm(vouching, ids, follows):
    own = MAC | ID | {"xen-vm-uuid": "a", "xen-vm-name": "web"}
    switch = plugged(
        ONE,
        Bridge(name="br-two"),
        vouching("tap1.0", "br-int", own),
        device("vif1.0", "br-two", MAC | ids),
    )
    assert (switch.rows.port("vif1.0").bridge == ONE.interim_bridge) is follows


@pytest.mark.parametrize(
    ("make", "ids", "refusals"),
    [
        (device, {}, [Code.OTHER_INSTANCE]),
        (device, {"xen-vm-uuid": wiring(2).instance_id}, []),
        (dead, {}, []),
    ],
)
def test_a_plug_for_another_instance(make, ids, refusals):
    switch = plugged()
    switch.put(make("vif1.0", ONE.interim_bridge, ids))
    assert (
        switch.refusals(wiring(instance_id=wiring(2).instance_id)) == refusals
    )


def test_a_patch_port_goes_a_transaction_before_it_returns():
    switch = plugged(ONE, Bridge(name="br-two"))
    changes = switch.planner(wiring(integration_bridge="br-two")).changes
    assert list(map(str, changes)) == [f"removed port {ONE.uplink}"]


def test_a_strangers_device_with_the_bridges_name_rules_a_plug_out():
    switch = Switch()
    switch.is_blocked = True
    assert switch.refusals(ONE) == [Code.NAME_TAKEN]


def test_a_later_format_is_never_touched():
    later = {marks.KEY: f"xenbridge/2 port={ONE.port_id}"}
    switch = Switch(Bridge(name=ONE.interim_bridge, external_ids=later))
    with pytest.raises(exceptions.ConflictError) as raised:
        unplug.plan(ONE.port_id, None, switch.rows)
    assert raised.value.difference.code is Code.LATER_FORMAT


@pytest.mark.parametrize(
    ("bridge", "ids", "is_moved"),
    [
        ("br-two", ID, True),
        ("br-two", MAC | {"neutron-port-uuid": ONE.port_id}, True),
        ("br-int", MAC, False),
        ("br-int", MAC | {"xen-vm-uuid": ONE.instance_id}, True),
        ("br-int", MAC | {"xen-vm-name": "web"}, True),
        ("br-int", MAC | {"xen-vm-name": "db"}, False),
        ("br-int", MAC | {"iface-id": "another"}, False),
        ("br-two", MAC, False),
        ("br-int", {}, False),
    ],
)
def test_whose_a_device_is(bridge, ids, is_moved):
    rows = Bridge(name="br-two"), device("vif1.0", bridge, ids)
    now = plugged(wiring(instance_name="web"), *rows).rows.port("vif1.0")
    assert now.bridge == (ONE.interim_bridge if is_moved else bridge)


@pytest.mark.parametrize(
    ("name", "bridge", "ids", "follows"),
    [
        ("tap1.0", "br-two", {}, True),
        ("tap1.0", "br-two", {"iface-id": "v", "xs-vif-uuid": "v"}, True),
        ("tap1.0", "br-two", {"iface-id": "another"}, False),
        ("tap1.0", "xbr-other", {}, False),
        ("tap1.1", "br-two", {}, False),
    ],
)
def test_the_other_device_of_a_nic(name, bridge, ids, follows):
    switch = plugged(
        ONE,
        Bridge(name="br-two"),
        Bridge(name="xbr-other", external_ids=OTHERS),
        device("vif1.0", "br-int", MAC | ID),
        device(name, bridge, MAC | ids),
    )
    assert (switch.rows.port(name).bridge == ONE.interim_bridge) is follows


@pytest.mark.parametrize(
    ("live", "gone", "is_cleared"),
    [
        ([], "vif1.0", True),
        ([], "x0000000100-emu", True),
        ([], "web0", False),
        (["vif1.0"], "tap1.0", False),
        (["vif2.0"], "vif1.0", True),
        (["x0000000100"], "x0000000100-emu", False),
        (["x0000000100"], "vnet12", True),
    ],
)
def test_dead_rows(live, gone, is_cleared):
    switch, bridge = plugged(), ONE.interim_bridge
    switch.put(dead(gone, bridge), *(device(name, bridge) for name in live))
    assert codes(switch) == [(Code.LEFTOVER, True)] * is_cleared


@pytest.mark.parametrize(("mtu", "harmless"), [(1400, False), (9000, True)])
def test_only_a_device_that_is_too_small_loses_frames(mtu, harmless):
    switch = plugged()
    switch.put(device("vif1.0", ONE.interim_bridge, mtu=mtu))
    assert codes(switch) == [(Code.MTU, harmless)]


@pytest.mark.parametrize(
    ("create", "mtu"), [(Create.PORT, 1450), (Create.TAP, None)]
)
def test_a_port_made_for_the_guest(create, mtu):
    rows = plugged(wiring(create=create, mtu=1450)).rows
    made = rows.port(ONE.vif_name)
    assert (made.bridge, made.mtu_request, made.attached_mac) == (
        ONE.interim_bridge,
        mtu,
        ONE.mac,
    )
    assert rows.qos(made.qos).type == "linux-noop"


@pytest.mark.parametrize(
    "name", [ONE.interim_bridge, ONE.inner_end, ONE.uplink, ONE.vif_name]
)
def test_a_port_without_an_ofport_is_waited_for(name):
    wanted = wiring(create=Create.TAP)
    switch = plugged(wanted)
    switch.edit(switch.rows.port(name), ofport=-1)
    assert codes(switch, wanted) == [(Code.NO_OFPORT, False)]
    assert switch.planner(wanted).changes == []


def test_rows_of_a_veth_that_was_made_anew_go_before_they_return():
    wanted = wiring(link_type=LinkType.VETH)
    switch = plugged(wanted)
    switch.ifindex += 1
    assert [str(change) for change in switch.plug(wanted)] == [
        f"{verb} port {name}"
        for verb in ("removed", "added")
        for name in (ONE.inner_end, ONE.uplink)
    ]


def trunk_with_the_agents_links():
    switch = plugged(wiring(integration_bridge=TRUNK))
    switch.put(
        patch("tpt-1", TRUNK, "tpi-1", ID),
        patch("tpi-1", "br-int", "tpt-1", ID),
        patch("spt-2", TRUNK, "spi-2"),
        patch("spi-2", "br-int", "spt-2"),
    )
    return switch


def test_a_trunks_bridge_goes_with_its_parent_and_takes_the_links():
    switch = trunk_with_the_agents_links()
    assert codes(switch, wiring(integration_bridge=TRUNK)) == []
    assert switch.rows.port(ONE.uplink).external_ids["bridge_name"] == TRUNK
    switch.commit(unplug.plan(ONE.port_id, None, switch.rows).changes)
    assert list(switch.settings()) == ["bridge br-int"]


def test_a_port_that_leaves_its_trunk_takes_the_bridge_along():
    switch = trunk_with_the_agents_links()
    switch.plug(ONE)
    assert switch.settings().keys() == plugged().settings().keys()


def test_a_trunks_bridge_that_another_uses_only_loses_our_mark():
    switch = trunk_with_the_agents_links()
    switch.put(device("outsider", TRUNK))
    switch.commit(unplug.plan(ONE.port_id, None, switch.rows).changes)
    assert switch.rows.bridge(TRUNK).external_ids == {}
    assert switch.rows.port("tpi-1")


def test_a_dead_row_loses_neutrons_note_before_it_goes():
    switch = plugged()
    switch.put(dead("vif1.0", ONE.interim_bridge, {"bridge_name": TRUNK}))
    assert [str(change) for change in switch.plug(ONE)] == [
        "set external_ids of port vif1.0",
        "removed port vif1.0",
    ]


@pytest.mark.parametrize(
    ("recorded", "ids", "goes"),
    [(HYBRID, {}, True), (None, {}, False), (HYBRID, OTHERS, False)],
)
def test_the_kernel_vouches_for_an_unmarked_hybrid_uplink(recorded, ids, goes):
    switch = Switch(device(HYBRID.uplink, "br-int", ids))
    assert len(unplug.plan(ONE.port_id, recorded, switch.rows).changes) == goes


def test_nothing_is_undone_under_a_guest_that_has_joined():
    switch = Switch()
    written = switch.plug(ONE)
    switch.put(device("vif1.0", ONE.interim_bridge))
    assert unplug.reversal(ONE.port_id, written, switch.rows) == []


def test_an_undo_keeps_what_another_has_set_since():
    switch = plugged()
    written = switch.plug(wiring(mtu=9000))
    switch.edit(switch.rows.port(ONE.interim_bridge), mtu_request=1280)
    switch.commit(unplug.reversal(ONE.port_id, written, switch.rows))
    assert switch.rows.port(ONE.interim_bridge).mtu_request == 1280
    assert switch.rows.port(ONE.uplink).mark == marks.encode(ONE)


def behind_another_bridge(carrier, name):
    vm = {"vm-uuid": ONE.instance_id}
    return Switch(
        Bridge(name="old"),
        device("old", "old", type="internal"),
        patch(carrier, "br-int", "link", ID | MAC | vm),
        patch("link", "old", carrier),
        device(name, "old", mtu=1450),
    )


@pytest.mark.parametrize(
    ("carrier", "name", "layout", "bridge_stays"),
    [
        ("pp1", "vif1.0", Layout.PATCHED, True),
        ("ibp1", "vif1.0", Layout.PER_PORT_BRIDGE, True),
        ("ibp1", ONE.vif_name, Layout.PER_PORT_BRIDGE, False),
    ],
)
def test_adoption_from_another_drivers_bridge(
    carrier, name, layout, bridge_stays
):
    switch = behind_another_bridge(carrier, name)
    start = switch.settings()
    (old,) = adopt.candidates("br-int", [], switch.rows)
    assert (old.layout, old.devices, old.bridge, old.integration_bridge) == (
        *(layout, [name], "old", "br-int"),
    )
    assert (old.port_ids, old.mac, old.instance_id, old.mtu) == (
        *({ONE.port_id}, ONE.mac, ONE.instance_id, 1450),
    )

    for step in (adopt.release, adopt.restore):
        switch.commit(step(old, ONE, switch.rows).changes)
    assert switch.settings() == start

    switch.commit(adopt.release(old, ONE, switch.rows).changes)
    switch.plug(ONE)
    assert adopt.restore(old, ONE, switch.rows).changes == []
    switch.commit(adopt.retire(old, switch.rows).changes)
    assert switch.rows.port(name).bridge == ONE.interim_bridge
    assert not (switch.rows.port(carrier) or switch.rows.port("link"))
    assert bool(switch.rows.bridge("old")) is bridge_stays


def test_which_nics_are_strays():
    xapis = {"iface-id": "v", "xs-vif-uuid": "v", "xen-vm-name": "db"}
    switch = plugged(
        ONE,
        *(Bridge(name=name) for name in ("br-two", TRUNK, "old")),
        device("vif1.0", "br-two", {"iface-id": "z"}),
        device("vif2.0", "br-int", {"iface-id": "A"}),
        dead("tap2.0", "br-int", {"iface-id": "b"}),
        dead("vif3.0", "br-int"),
        device("tap-of-kvm", "br-int", {"iface-id": "c"}),
        device("vif4.0", TRUNK, xapis),
        device("web0-emu", "br-int"),
        device("qvo5", "br-int", {"iface-id": "d"}),
        device("vif5", "old"),
        device("vif5.0", "old"),
    )
    switch.put(device("vif6.0", "br-int", MAC | {"vm-id": ONE.instance_id}))
    found = adopt.candidates("br-int", [ONE], switch.rows)
    assert [
        (
            s.devices,
            s.layout,
            s.port_ids,
            s.vif_name,
            s.is_under_xapi,
            s.instance_name,
        )
        for s in found
    ] == [
        (["vif2.0"], Layout.DIRECT, {"a", "b"}, "", False, ""),
        (["vif6.0"], Layout.DIRECT, {ONE.port_id}, "", False, ""),
        (["web0-emu"], Layout.DIRECT, set(), "web0", False, ""),
        (["vif5.0"], Layout.HYBRID, {"d"}, "", False, ""),
        (["vif4.0"], Layout.DIRECT, set(), "", True, "db"),
    ]


def test_a_difference_is_a_sentence():
    switch = plugged()
    switch.drop(switch.rows.port(ONE.inner_end))
    switch.put(device("vif1.0", "br-int", ID, mtu=1400))
    assert [str(each) for each in switch.planner(ONE).differences] == [
        f"port {ONE.inner_end} should be on {ONE.interim_bridge}, but is "
        "missing",
        f"port vif1.0 should be on {ONE.interim_bridge}, but is on br-int",
        "port vif1.0 should have MTU 1500, but has MTU 1400",
        "port vif1.0 should have no external_ids:iface-id, but has "
        f"external_ids:iface-id {ONE.port_id}",
    ]

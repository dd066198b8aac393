# SPDX-License-Identifier: Apache-2.0
"""The pure comparison of wanted devices with those found."""

import dataclasses
import math
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st
import pytest

from os_vif_xenbridge import exceptions, linux
from os_vif_xenbridge.linux import plan
from os_vif_xenbridge.linux.sysfs import Link, Type
from os_vif_xenbridge.model import marks, naming, wiring
from os_vif_xenbridge.model.differences import Code

PORT = "11111111-2222-3333-4444-555555555555"
OTHER = "11111111-2222-3333-4444-666666666666"


def nic_of(kind, **changes):
    fields = {
        "port_id": PORT,
        "instance_id": OTHER,
        "iface_id": PORT,
        "mac": "fa:16:3e:00:00:01",
        "mtu": 1500,
        "vif_name": "tap0",
        "integration_bridge": "" if kind == "linuxbridge" else "br-int",
        "linux_bridge": "" if kind == "ovs" else "brq0",
    }
    return wiring.Wiring(kind=wiring.Kind(kind), **fields | changes)


def healthy(nic):
    wanted = plan.devices(nic)
    indexes = {device.name: n for n, device in enumerate(wanted, 1)}
    groups = {
        nic.interim_bridge: plan.INTERIM_GROUP,
        nic.linux_bridge: plan.HYBRID_GROUP,
        nic.uplink: plan.HYBRID_GROUP,
    }
    return {
        device.name: Link(
            name=device.name,
            ifindex=indexes[device.name],
            kind=device.kind,
            address=naming.derived_mac(PORT, device.name),
            alias=plan.alias(nic),
            mtu=nic.mtu,
            up=True,
            arp=False,
            ipv6=False,
            rp_filter=True,
            peer=indexes.get(device.peer, 0),
            bridge=device.bridge,
            group_fwd_mask=plan.LINK_LOCAL_GROUPS,
            group=groups.get(device.name, 0),
            calls_iptables=True,
        )
        for device in wanted
    }


def fixes(nic, name, *, found=None, **changes):
    found = found or healthy(nic)
    found[name] = dataclasses.replace(found[name], **changes)
    return [f.action for f in plan.changes(nic, found) if f.device == name]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"alias": ""}, [plan.Action.SET]),
        ({"alias": "", "address": "02:00:00:00:00:01"}, [plan.Action.REFUSE]),
        ({"alias": f"xenbridge/1 port={OTHER}"}, [plan.Action.REFUSE]),
        ({"alias": f"xenbridge/2 port={PORT}"}, [plan.Action.REFUSE]),
        ({"peer": 99}, [plan.Action.REMOVE]),
        ({"kind": Type.TAP}, [plan.Action.REMOVE]),
        ({"up": False}, [plan.Action.REMOVE]),
        ({"up": False, "alias": ""}, [plan.Action.SET] * 2),
    ],
)
def test_what_a_plug_does_about_neutrons_device(changes, expected):
    assert fixes(nic_of("linuxbridge"), "tap0", **changes) == expected


@pytest.mark.parametrize(
    ("create", "in_use", "expected"),
    [
        (wiring.Create.MULTIQUEUE_TAP, False, [plan.Action.REMOVE]),
        (wiring.Create.MULTIQUEUE_TAP, True, [plan.Action.REFUSE]),
        (wiring.Create.NOTHING, False, [plan.Action.REMOVE]),
        (wiring.Create.NOTHING, True, []),
    ],
)
def test_a_tap_is_never_taken_from_a_guest(create, in_use, expected):
    found = healthy(nic_of("ovs", create=wiring.Create.TAP))
    nic = nic_of("ovs", create=create)
    assert fixes(nic, "tap0", found=found, in_use=in_use) == expected


@pytest.mark.parametrize(
    ("nic", "expected"),
    [
        (nic_of("ovs"), ""),
        (nic_of("ovs", create=wiring.Create.TAP), "tap0 TAP"),
        (
            nic_of("ovs", link_type=wiring.LinkType.VETH),
            "xbi VETH xbu, xbu VETH xbi",
        ),
        (
            nic_of("linuxbridge"),
            "xbr BRIDGE, xbi VETH tap0 xbr, tap0 VETH xbi brq0",
        ),
        (
            nic_of("hybrid"),
            "xbr BRIDGE, brq0 BRIDGE, qvb VETH qvo brq0, qvo VETH qvb, "
            "xbi VETH tap0 xbr, tap0 VETH xbi brq0",
        ),
    ],
)
def test_each_kinds_devices_with_their_peers_and_bridges(nic, expected):
    words = (
        f"{d.name} {d.kind.name} {d.peer} {d.bridge}".split()
        for d in plan.devices(nic)
    )
    assert ", ".join(map(" ".join, words)).replace(PORT[:11], "") == expected


DAMAGE = {
    "up": (False, Code.DOWN, "be up, but is down"),
    "bridge": ("br0", Code.SETTING, "have no bridge, but has bridge br0"),
    "mtu": (9000, Code.MTU, "have MTU 1500, but has MTU 9000"),
    "arp": (True, Code.SETTING, "have ARP off, but has ARP on"),
    "ipv6": (True, Code.SETTING, "have IPv6 off, but has IPv6 on"),
    "ipv4_address": ("192.0.2.1", Code.SETTING, "have no IPv4 address, but"),
    "rp_filter": (False, Code.SETTING, "have rp_filter on, but"),
    "ageing_time": (300, Code.SETTING, "have ageing time 0, but"),
    "stp": (True, Code.SETTING, "have STP off, but"),
    "multicast_snooping": (True, Code.SETTING, "have multicast snooping off"),
    "group_fwd_mask": (0, Code.SETTING, "have group_fwd_mask 65528, but"),
    "group": (0, Code.SETTING, "have device group 2019717633, but"),
    "address": ("02:00:00:00:00:01", Code.SETTING, "have MAC address fe:"),
}


@pytest.mark.parametrize("field", DAMAGE)
def test_each_wrong_setting_is_told_and_set(field):
    value, code, words = DAMAGE[field]
    nic = nic_of("hybrid")
    found, name = healthy(nic), nic.interim_bridge
    right = getattr(found[name], field)
    found[name] = dataclasses.replace(found[name], **{field: value})

    (change,) = plan.changes(nic, found)

    assert (change.device, change.action) == (name, plan.Action.SET)
    assert change.setting == {field: right}
    assert change.difference.code is code
    assert str(change.difference).startswith(f"device {name} should {words}")
    is_harmless = field in ("group", "address", "group_fwd_mask")
    assert change.difference.harmless == is_harmless


@given(st.data())
def test_applying_the_plans_leaves_nothing_to_plan(data):
    nic = nic_of("hybrid", gate=wiring.OPEN)
    whole = healthy(nic)
    found = {}
    for name in data.draw(st.sets(st.sampled_from(sorted(whole)))):
        fields = data.draw(st.sets(st.sampled_from(list(DAMAGE)[:7])))
        damage = {field: DAMAGE[field][0] for field in fields}
        found[name] = dataclasses.replace(whole[name], **damage)

    for _ in range(3):
        changes = plan.changes(nic, found)
        # As in the back end, a plan's removals are applied by themselves.
        removals = [c for c in changes if c.action is plan.Action.REMOVE]
        for change in removals or changes:
            name = change.device
            if change.action is plan.Action.CREATE:
                assert name not in found
                found[name] = whole[name]
            elif change.action is plan.Action.REMOVE:
                del found[name]
            else:
                found[name] = dataclasses.replace(
                    found[name], **change.setting
                )

    assert found == whole
    assert plan.changes(nic, found) == []


FOREIGN = {"alias": "", "address": "02:00:00:00:00:01"}
FORMER = {"alias": f"xenbridge/1 port={PORT} vm={PORT}"}


@pytest.mark.parametrize(
    ("prefix", "changes", "action", "code", "words"),
    [
        ("xbi", None, "CREATE", Code.MISSING, "be a veth, but is missing"),
        ("xbi", FOREIGN, "REFUSE", Code.NAME_TAKEN, "a veth that is not"),
        (
            "xbi",
            {"alias": f"xenbridge/1 port={OTHER}"},
            "REFUSE",
            Code.NAME_TAKEN,
            f"be a veth, but is a veth of port {OTHER}; remove or rename it",
        ),
        (
            "xbi",
            {"kind": Type.TAP},
            "REMOVE",
            Code.WRONG_TYPE,
            "be a veth, but is a tap",
        ),
        (
            "xbi",
            {"kind": Type.TAP, "in_use": True},
            "REFUSE",
            Code.WRONG_TYPE,
            "be a veth, but is a tap in use; stop the guest first",
        ),
        ("xbi", {"peer": 9}, "REMOVE", Code.WRONG_TYPE, "tap0, but is anoth"),
        (
            "xbr",
            FORMER | {"members": (f"xbi{PORT[:11]}",)},
            "REMOVE",
            Code.LEFTOVER,
            f"be new, but is left by instance {PORT}",
        ),
        (
            "xbr",
            FORMER | {"members": ("vif1.0",)},
            "REFUSE",
            Code.OTHER_INSTANCE,
            f"but has vif1.0 of instance {PORT}",
        ),
        (
            "xbi",
            FORMER | {"in_use": True},
            "REFUSE",
            Code.OTHER_INSTANCE,
            "but has xbi",
        ),
        ("xbi", FORMER, "SET", Code.SETTING, "have mark 'xenbridge/1"),
    ],
)
def test_what_is_said_of_a_wrong_device(prefix, changes, action, code, words):
    nic, name = nic_of("hybrid"), naming.device_name(prefix, PORT)
    found = healthy(nic)
    link = found.pop(name)
    if changes:
        found[name] = dataclasses.replace(link, **changes)

    (change,) = (c for c in plan.changes(nic, found) if c.device == name)

    assert (change.action.name, change.difference.code) == (action, code)
    assert words in str(change.difference)
    assert change.difference.is_repairable == (action != "REFUSE")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        (None, [("CREATE", Code.MISSING, "missing")]),
        ({"up": False}, [("REFUSE", Code.DOWN, "down")]),
        (
            {"up": False, "group": plan.UNFINISHED},
            [("SET", Code.DOWN, "half made")],
        ),
        (
            {"kind": Type.VETH},
            [("REFUSE", Code.NAME_TAKEN, "a veth that is not ours")],
        ),
        (
            {"alias": f"xenbridge/1 port={OTHER}"},
            [("REFUSE", Code.NAME_TAKEN, f"a Linux bridge of port {OTHER}")],
        ),
        (
            FORMER,
            [("REMOVE", Code.LEFTOVER, "a Linux bridge of an earlier wiring")],
        ),
    ],
)
def test_the_networks_bridge_is_made_but_never_set(changes, expected):
    nic = nic_of("linuxbridge")
    found = healthy(nic)
    if changes is not None:
        found["brq0"] = dataclasses.replace(
            found[nic.interim_bridge], name="brq0", **FOREIGN | changes
        )
    planned = plan.changes(nic, found)
    assert [
        (c.action.name, c.difference.code, c.difference.found) for c in planned
    ] == expected
    for change in planned:
        assert str(change.difference).startswith("device brq0 should be ")
        assert (change.device, change.setting) == ("brq0", {})


@pytest.mark.parametrize(
    ("changes", "is_port", "is_tap"),
    [
        ({}, True, True),
        ({"promiscuous": False}, False, False),
        ({"up": True}, False, False),
        ({"alias": "mine"}, False, False),
        ({"kind": Type.OTHER}, False, False),
        ({"up": True, "address": naming.local_port_mac(PORT)}, True, True),
        (
            {"kind": Type.OTHER, "address": naming.local_port_mac(PORT)},
            True,
            False,
        ),
    ],
)
def test_which_device_is_an_ovs_bridges_own(changes, is_port, is_tap):
    newborn = {**FOREIGN, "kind": Type.TAP, "promiscuous": True, "up": False}
    link = healthy(nic_of("hybrid"))["tap0"]
    link = dataclasses.replace(link, **newborn | changes)
    assert plan.is_local_port(PORT, link) == is_port
    assert plan.is_local_tap(PORT, link) == is_tap


def test_an_outdated_mark_is_harmless():
    found = healthy(nic_of("hybrid"))
    faults = plan.changes(nic_of("hybrid", isolate=False), found)
    assert [fault.difference.harmless for fault in faults] == [True] * 6


@pytest.mark.parametrize("kind", ["ovs", "hybrid", "linuxbridge"])
def test_the_longest_mark_fits_in_an_alias(kind):
    longest = {"iface_id": OTHER, "mtu": 65535, "isolate": False}
    longest["vif_name"] = "t" * 15
    if kind != "linuxbridge":
        longest["integration_bridge"] = "i" * 15
    if kind == "ovs":
        longest["link_type"] = wiring.LinkType.VETH
        longest["create"] = wiring.Create.MULTIQUEUE_TAP
    else:
        longest["linux_bridge"] = "b" * 15
    nic = nic_of(kind, **longest)
    alias = plan.alias(dataclasses.replace(nic, instance_name="n" * 255))
    assert len(alias.encode()) <= plan.MAX_ALIAS_BYTES
    assert marks.decode(alias) == nic


def test_recorded_skips_damage_and_refuses_a_later_format():
    nic = nic_of("hybrid")
    damaged = ["mine", f"xenbridge/1 port={PORT}"]
    assert plan.recorded(PORT, damaged) is None
    assert plan.recorded(PORT, [*damaged, plan.alias(nic)]) == nic
    assert plan.recorded(OTHER, [plan.alias(nic)]) is None
    with pytest.raises(exceptions.ConflictError, match="upgrade"):
        plan.recorded(PORT, [f"xenbridge/2 port={PORT}"])


@pytest.mark.parametrize("name", ["", "..", "a/b", "a b", "a\0", "x" * 16])
def test_the_wait_refuses_an_impossible_name(name):
    with pytest.raises(ValueError, match="name of a device"):
        linux.wait_for_ifindex(name)
    with pytest.raises(ValueError, match="name of a device"):
        linux.wait_for_ifindex("tap0", bridge=name)


@pytest.mark.parametrize("timeout", [-1, math.nan, math.inf])
def test_the_wait_refuses_an_endless_timeout(timeout):
    with pytest.raises(ValueError, match="timeout"):
        linux.wait_for_ifindex("tap0", timeout)


def test_the_slow_libraries_are_not_imported_until_needed():
    program = (
        "import sys, os_vif_xenbridge.linux.backend; "
        "print({'pyroute2', 'oslo_privsep'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert printed.strip() == b"set()"

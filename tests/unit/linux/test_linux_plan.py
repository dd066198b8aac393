# SPDX-License-Identifier: Apache-2.0
"""The pure comparison of wanted devices with those found."""

import dataclasses
import math
import subprocess
import sys

import pytest

from os_vif_xenbridge import exceptions, linux, marks, naming, wiring
from os_vif_xenbridge.linux import plan
from os_vif_xenbridge.linux.privsep.sysfs import Link, Type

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
    assert len(alias.encode()) <= plan.LONGEST_ALIAS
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

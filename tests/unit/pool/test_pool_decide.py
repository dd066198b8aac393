# SPDX-License-Identifier: Apache-2.0
"""Which NIC gets which port, from records as XAPI's events give them."""

import dataclasses
import datetime

from hypothesis import given, settings
from hypothesis import strategies as st
import pytest

from os_vif_xenbridge.neutron.client import NeutronNetwork, NeutronPort
from os_vif_xenbridge.pool import actions, decide
from os_vif_xenbridge.pool.records import VIF, VM, NicKey

POOL, PORT, NET, ONE, TWO = (
    f"{n}" * 8 + "-0000-4000-8000-" + "0" * 12 for n in range(5)
)
KEY = NicKey(f"xbn{NET[:11]}", "06:00:00:00:00:01")
OWNER = f"compute:xenbridge:{POOL}"
NOW = datetime.datetime(2027, 1, 2, 12, tzinfo=datetime.timezone.utc)
WEB = VM(ONE, "web", member="a")
COPY = VM(TWO, "copy", member="a")
GROUPS = {"1": "default", "2": "web", "3": "twin", "4": "twin", "5": ""}
FREE = {"device_id": "", "device_owner": "", "host": ""}
SHARED = {"profile": {"migrating_to": "xcp2"}}
NETWORK = NeutronNetwork(NET, "n", "p", 1400, "physnet", 7, ("xenbridge",))
USUAL = NeutronPort(
    id=PORT,
    mac=KEY.mac,
    network_id=NET,
    project_id="p",
    device_id=ONE,
    device_owner=f"{OWNER}:made",
    host="xcp1",
    vif_type="ovs",
    groups=frozenset("1"),
    updated_at="2027-01-02T11:00:00Z",
)


def verdict(*vms, port=(), **facts):
    port = None if port is None else dataclasses.replace(USUAL, **dict(port))
    usual = {
        "holder": next(
            (v for v in vms if port and v.uuid == port.device_id), None
        ),
        "network": NETWORK,
    }
    return decide.decide(
        decide.Facts(
            key=KEY,
            pool=POOL,
            hosts={"a": "xcp1", "b": "xcp2"},
            vifs=[VIF(f"ref{vm.uuid}", vm, "0", KEY) for vm in vms],
            port=port,
            groups=GROUPS,
            now=NOW,
            **usual | facts,
        )
    )


def web(**fields):
    return WEB._replace(**fields)


def test_a_right_port_is_placed_on_its_member():
    found = verdict(WEB)
    assert (found.action, found.members, found.closed) == (None, {"a"}, {})
    assert (found.wiring.mtu, found.wiring.waiting_bridge) == (
        1400,
        KEY.bridge,
    )


@pytest.mark.parametrize(
    ("vms", "port", "action"),
    [
        ([WEB], None, "Create"),
        ([WEB], FREE, "Assign"),
        ([COPY], {}, "Assign"),
        ([web(member="")], {}, None),
        ([web(member="", target="b")], {}, "Bind"),
        ([WEB], {"vif_type": "binding_failed"}, "Bind"),
        ([web(target="b")], {}, "Share"),
        ([web(target="b")], SHARED, None),
        ([web(target="new")], {}, None),
        ([web(is_busy=True)], SHARED, None),
        ([WEB], SHARED, "Unshare"),
        ([web(member="b")], SHARED, "Bind"),
        ([], {}, "Release"),
        ([], FREE | {"device_owner": OWNER}, "Release"),
        ([], {"device_id": "", "host": ""}, None),
        (
            [],
            {
                "device_id": "",
                "host": "",
                "updated_at": "2027-01-01T11:59:00Z",
            },
            "Delete",
        ),
        ([], {"device_owner": "compute:nova"}, None),
        ([], {"device_owner": f"compute:xenbridge:{ONE}:made"}, None),
    ],
)
def test_the_next_action(vms, port, action):
    found = verdict(*vms, port=port).action
    assert (found and type(found).__name__) == action


def test_a_vm_that_reverts_keeps_its_port_from_a_copy():
    assert verdict(COPY, holder=web(is_busy=True)).is_undecided


@pytest.mark.parametrize(
    ("tags", "flag", "groups"),
    [
        (("web", "default"), "", {"1", "2"}),
        (("WEB",), "", {"2"}),
        (("3",), ":tags", {"3"}),
        ((), ":tags", {"1"}),
    ],
)
def test_tags_choose_the_groups(tags, flag, groups):
    port = {"device_owner": OWNER + flag, "groups": frozenset("4")}
    action = verdict(web(groups=tags), port=port).action
    assert (action.groups, action.owner.has_tags) == (groups, bool(tags))


def test_without_tags_an_operators_groups_stay():
    assert verdict(WEB, port={"groups": frozenset("24")}).action is None


@pytest.mark.parametrize(
    ("vm", "facts", "cause"),
    [
        (web(groups=("web", "wbe")), {}, "no security group 'wbe'"),
        (web(groups=("",)), {}, "no security group ''"),
        (web(groups=("twin",)), {"port": None}, "2 security groups are"),
        (
            web(groups=("web",)),
            {"port": {"has_port_security": False}},
            "no port security",
        ),
        (web(member="new"), {}, "not set up"),
        (WEB, {"port": FREE | {"project_id": "q"}}, "another project"),
        (WEB, {"port": FREE | {"host": "kvm1"}}, "in use by kvm1"),
        (WEB, {"port": {"device_owner": "network:dhcp"}}, "in use by"),
        (WEB, {"port": FREE | {"vnic_type": "direct"}}, "vnic type direct"),
        (
            WEB,
            {"port": None, "network": NETWORK._replace(tags=())},
            "lost the tag",
        ),
    ],
)
def test_a_nic_stays_closed_with_the_cause(vm, facts, cause):
    found = verdict(vm, **facts)
    assert (found.action, found.wiring) == (None, None)
    assert cause in "".join(found.closed.values())


def test_a_network_that_loses_its_tag_keeps_its_ports():
    assert verdict(WEB, network=NETWORK._replace(tags=())).wiring


def vms_like(vm):
    places = st.sampled_from(["", "a", "b", "new"])
    tags = st.sampled_from([(), ("web",), ("wbe",)])
    return st.builds(
        vm._replace,
        member=places,
        target=places,
        groups=tags,
        is_busy=st.booleans(),
    )


@settings(derandomize=True, max_examples=300, database=None)
@given(vms_like(WEB), vms_like(COPY), st.sampled_from([{}, SHARED]))
def test_a_copy_never_gets_the_port_of_a_vm_that_has_it(original, copy, port):
    found = verdict(copy, original, port=port)
    assert copy in {vif.vm for vif in found.closed}
    assert found.wiring is None or found.wiring.instance_id == ONE
    assert not isinstance(found.action, (actions.Release, actions.Create))
    assert getattr(found.action, "vm", ONE) == ONE

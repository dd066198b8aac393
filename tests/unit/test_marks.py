# SPDX-License-Identifier: Apache-2.0
"""The ownership mark, which hosts keep from one release to the next."""

import hypothesis
from hypothesis import strategies as st
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import marks, naming, wiring

PORT = "0a1b2c3d-4e5f-4000-8000-000000000001"
VM = "9f8e7d6c-5b4a-4000-8000-000000000002"
OTHER = "11111111-2222-4333-8444-555555555555"
WHOSE = f"xenbridge/1 port={PORT} vm={VM}"
MAC = "fa:16:3e:00:00:01"


def nic(kind, **fields):
    fields = {"iface_id": PORT, "mtu": 1450, **fields}
    return wiring.Wiring(
        kind=wiring.Kind(kind), port_id=PORT, instance_id=VM, mac=MAC, **fields
    )


# Hosts hold these very lines. Add to the list; never change it.
FORMAT_1 = {
    f"{WHOSE} kind=ovs mac={MAC} MTU=1450 ovs=br-int": nic(
        "ovs", integration_bridge="br-int"
    ),
    f"{WHOSE} kind=ovs mac={MAC} MTU=1450 iface={OTHER} ovs=tbr-1 dev=tap1 "
    "link=veth open=1 make=multiqueue-tap name=web%201%3D%C3%A9": nic(
        "ovs",
        iface_id=OTHER,
        integration_bridge="tbr-1",
        vif_name="tap1",
        link_type=wiring.LinkType.VETH,
        isolate=False,
        create=wiring.Create.MULTIQUEUE_TAP,
        instance_name="web 1=é",
    ),
    f"{WHOSE} kind=hybrid mac={MAC} MTU=1450 ovs=br-int br=qbr1 dev=tap1": nic(
        "hybrid",
        integration_bridge="br-int",
        linux_bridge="qbr1",
        vif_name="tap1",
    ),
    f"{WHOSE} kind=linuxbridge mac={MAC} MTU=1450 br=brq1 dev=tap1": nic(
        "linuxbridge", linux_bridge="brq1", vif_name="tap1"
    ),
}


@pytest.mark.parametrize(("mark", "wanted"), FORMAT_1.items())
def test_format_1(mark, wanted):
    assert marks.decode(mark) == wanted
    assert marks.encode(wanted) == mark
    assert marks.owner(mark) == marks.owner(marks.brief(wanted)) == PORT


def test_derived_macs_never_change():
    assert naming.local_port_mac(PORT) == "fe:09:ac:04:9f:66"
    assert naming.derived_mac(PORT, "tap1") == "fe:65:4c:f5:d8:9b"


@hypothesis.settings(derandomize=True, database=None, deadline=None)
@hypothesis.given(st.text(), st.integers(wiring.MIN_MTU, wiring.MAX_MTU))
def test_any_instance_name_stays_text(name, mtu):
    wanted = nic("ovs", integration_bridge="b", instance_name=name, mtu=mtu)
    assert marks.decode(marks.encode(wanted)) == wanted


@pytest.mark.parametrize("text", [None, "", "uplink", f"port={PORT}"])
def test_other_text_has_no_owner(text):
    assert marks.owner(text) is None


@pytest.mark.parametrize(
    ("mark", "text"),
    [
        (f"xenbridge/2 port={PORT} new", "'xenbridge/2'.*upgrade"),
        (WHOSE, "damaged.*'kind' is missing"),
        (f"{WHOSE} kind=ovs mac={MAC} MTU=big", "damaged.*'big'"),
        (f"{WHOSE} kind=ovs mac={MAC} MTU=1500 ovs=a/b", "damaged.*'a/b'"),
    ],
)
def test_an_unreadable_mark_still_has_an_owner(mark, text):
    assert marks.owner(mark) == PORT
    with pytest.raises(exceptions.ConflictError, match=text):
        marks.decode(mark)

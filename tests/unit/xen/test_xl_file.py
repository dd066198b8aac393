# SPDX-License-Identifier: Apache-2.0
"""Edits of xl files, as people really write them."""

import ast

from hypothesis import given, settings
from hypothesis import strategies as st
import pytest

from os_vif_xenbridge.xen import xl_file

PORT = "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"
NIC = f"mac=fa:16:3e:00:00:01,bridge={PORT}:1450,script=vif-xenbridge"
GAPS = st.sampled_from(["", " ", "\n  ", "\r\n", " # it's ], \"x\n", "\t"])
ITEMS = st.sampled_from(["''", "'bridge=xenbr0'", '"vifname=a#b]"', '"x\\""'])


def nics_of(text):
    """Xl's files are Python, as far as these go."""
    values = {s.targets[0].id: s.value for s in ast.parse(text).body}
    return ast.literal_eval(values["vif"]) if "vif" in values else []


@st.composite
def files(draw):
    items = draw(st.lists(ITEMS, max_size=3))
    listed = ",".join(draw(GAPS) + item + draw(GAPS) for item in items)
    listed += draw(st.sampled_from(["", ","] if items else [""])) + draw(GAPS)
    vif = draw(st.sampled_from([f"vif = [{listed}]", f"a=1;vif=[{listed}];"]))
    before = draw(st.sampled_from(["", f"#vif = ['{NIC}']\n", "vif2 = 'é'\n"]))
    return f"{before}{vif}" + draw(st.sampled_from(["", "\n", " # ]\nb = []"]))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(files(), st.booleans())
def test_only_the_one_nic_changes(text, has_later_nic):
    assert not xl_file.has_nic(text, PORT)
    added = xl_file.with_nic(text, NIC)
    assert nics_of(added) == [*nics_of(text), NIC]
    assert xl_file.has_nic(added, PORT)
    if has_later_nic:
        added = xl_file.with_nic(added, "later")
    removed = xl_file.without_nic(added, PORT)
    assert nics_of(removed) == nics_of(text) + ["later"] * has_later_nic
    assert removed.count("#") == text.count("#")


@pytest.mark.parametrize("text", ["name = 'a'", "name = 'a'\r\n", "# vif=[]"])
def test_a_file_without_nics_gets_the_line(text):
    assert nics_of(xl_file.with_nic(text, NIC)) == [NIC]


@pytest.mark.parametrize(
    "bridge", [PORT.upper(), f"{PORT}:9000:ovs/br-x", f"xbr{PORT[:11]}"]
)
def test_each_way_to_name_the_port_is_found(bridge):
    text = f"vif = ['a', 'mac=1, bridge={bridge}']"
    assert xl_file.without_nic(text, PORT) == "vif = ['a']"


@pytest.mark.parametrize(
    "text",
    [
        "vif = []\nvif = []",
        "vif = ['a']\nvif += ['b']",
        "vif += ['b']",
        "vif = 'a'",
        "vif = ['a' 'b']",
        "vif = ['a'] + more",
        "vif = ['a'",
        "name = 'a\nvif = []",
    ],
)
def test_what_is_not_plain_is_refused(text):
    with pytest.raises(xl_file.UnsafeError):
        xl_file.with_nic(text, NIC)

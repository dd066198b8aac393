# SPDX-License-Identifier: Apache-2.0
"""``xenbridge attach`` and ``detach``, with the role service alone."""

import ast
import json
import re

import pytest

from tests.neutron import tenants


@pytest.fixture
def guest(boot, source, api):
    api.role = "service"
    made = boot()
    made.autostart(source)
    made.file = source.root / f"etc/xen/{made.name}.cfg"
    return made


def nics_in(file):
    return ast.literal_eval(re.search(r"vif = (.*)", file.read_text())[1])


def ports_of(name):
    return tenants.call("GET", f"ports?device_id={name}")


def everything(host, guest):
    return (
        guest.file.read_text(),
        host.ovs.ports("br-int"),
        {p["id"]: p["binding:host_id"] for p in ports_of(guest.name)},
    )


def test_a_new_port_for_a_running_guest(net, source, guest, security_group):
    xenbridge, before = source.xenbridge, everything(source, guest)
    attach = "attach", guest.name, "--network", net.id
    attach += "--security-group", security_group
    assert xenbridge.results(*attach, "--dry-run") == {None: "would-attach"}
    assert everything(source, guest) == before

    (port_id,) = xenbridge.results(*attach)
    (port,) = ports_of(guest.name)
    assert port["security_groups"] == [security_group]
    assert (port["id"], port["binding:host_id"]) == (port_id, source.name)
    mac = port["mac_address"]
    assert nics_in(guest.file)[1:] == [
        f"mac={mac},bridge={port_id}:1500,script=vif-xenbridge"
    ]
    tenants.await_status("ACTIVE", tenants.as_nova_sees(port))
    assert xenbridge.by_port("list")[port_id]["devices"]
    attached = guest.file.read_text()
    xenbridge("attach", guest.name, "--port", port_id)
    detach = "detach", guest.name, mac.upper()
    assert xenbridge.results(*detach, "--dry-run") == {port_id: "would-detach"}
    assert guest.file.read_text() == attached

    assert xenbridge.results(*detach) == {port_id: "detached"}
    assert everything(source, guest) == before
    assert xenbridge.results("detach", guest.name, port_id) == {
        port_id: "absent"
    }


def test_an_operators_port_and_a_stopped_guest(net, source, guest):
    xenbridge, port = source.xenbridge, net.unbound_port(name="spare")
    source.run("xl", "destroy", guest.name)
    before = everything(source, guest)

    xenbridge("attach", guest.name, "--port", "spare")
    assert [each["id"] for each in ports_of(guest.name)] == [port.id]
    assert len(nics_in(guest.file)) == 2
    (row,) = xenbridge.json("unplug", "spare")
    assert (row["port"], row["result"]) == (port.id, "unplugged")
    assert "stays bound to xen1" in row["detail"]

    xenbridge("detach", guest.name, "spare")
    assert everything(source, guest) == before
    kept = tenants.call("GET", f"ports/{port.id}")
    assert (kept["binding:host_id"], kept["device_owner"]) == ("", "")


def test_a_port_that_we_bind_names_its_guest(net, boot, source):
    by_script, by_hand = net.unbound_port(), net.unbound_port()
    guest = boot([by_script])
    plug = "plug", "--from-neutron", "--port", by_hand.id
    source.xenbridge(*plug, "--name", guest.name)
    named = {port["id"] for port in ports_of(guest.name)}
    assert named == {by_script.id, by_hand.id}


def test_a_clone_loses_only_its_line(net, source, guest):
    source.run("xl", "destroy", guest.name)
    (port_id,) = source.xenbridge.results(
        "attach", guest.name, "--network", net.id
    )
    clone = guest.file.with_name("clone.cfg")
    clone.write_text(guest.file.read_text().replace(guest.name, "clone"))
    before = everything(source, guest)

    assert f"has the device_id {guest.name}" in source.xenbridge.error(
        "attach", "clone", "--port", port_id, status=1
    )
    source.xenbridge("detach", "clone", port_id)
    assert len(nics_in(clone)) == 1
    assert everything(source, guest) == before


def test_a_refusal_or_a_failure_leaves_nothing(net, boot, source, guest):
    other, xenbridge = boot(), source.xenbridge
    before = everything(source, guest)
    on_net = "attach", guest.name, "--network", net.id
    for words, status, cause in (
        (("attach", "nobody", "--network", net.id), 2, "no guest 'nobody'"),
        (("attach", guest.name, "--network", ""), 2, "no network"),
        ((*on_net, "--security-group", "typo"), 2, "no security group"),
        ((*on_net, "--project", "typo"), 2, "give its id"),
        (("attach", guest.name, "--port", other.port.id), 1, "in use by"),
        (("detach", guest.name, other.port.id), 2, "does not have"),
    ):
        assert cause in xenbridge.error(*words, status=status)
    with source.failing_at("plugging"):
        assert "a failure at plugging" in xenbridge.error(*on_net, status=3)
    assert everything(source, guest) == before


def test_a_file_that_is_not_safe_to_edit_is_left(net, source, guest):
    text = f"vif = []\n{guest.file.read_text()}"
    guest.file.write_text(text)

    done, left = source.xenbridge.json(
        "attach", guest.name, "--network", net.id, status=1
    )
    assert (done["result"], left["result"]) == ("attached", "skipped")
    assert (
        f'bridge={done["port"]}:1500,script=vif-xenbridge"]' in left["detail"]
    )
    assert source.xenbridge.results(
        "detach", guest.name, guest.port.id, status=1
    ) == {guest.port.id: "skipped"}
    assert guest.file.read_text() == text
    (domain,) = source.stages.glob("*.json")
    assert len(json.loads(domain.read_text())["nics"]) == 2

# SPDX-License-Identifier: Apache-2.0
"""``--from-neutron`` and ``adopt --undo``, with the real API and agent."""

import time
import uuid

import pytest

from tests.neutron import tenants
from tests.support import traffic

PLUG = ("plug", "--from-neutron", "--port")


def host_of(port):
    return tenants.call("GET", f"ports/{port.id}")["binding:host_id"]


def owner_of(port):
    return tenants.call("GET", f"ports/{port.id}")["device_owner"]


def start_under_xl(net, ovs, port, name):
    nic = net.nic(port, xl=True)
    ids = {"xen-vm-name": name, "xen-vm-uuid": str(uuid.uuid4())}
    nic.attach(ovs, "br-int", ids)
    return nic


def test_a_ports_name_is_all_that_a_plug_needs(net, ovs, xenbridge):
    tenants.call("PUT", f"networks/{net.id}", {"network": {"mtu": 1400}})
    port = net.unbound_port(name="web & co")
    plug = (*PLUG, "web & co", "--hotplug", "--print", "xl", "--wait")
    assert "would bind" in xenbridge(*plug, "--dry-run").stderr
    assert host_of(port) == ""

    assert xenbridge(*plug).stdout == (
        f'vif = ["mac={port.mac},bridge={port.id}:1400,'
        'script=vif-xenbridge"]\n'
    )

    assert (host_of(port), port.status) == ("dom0", "ACTIVE")
    assert owner_of(port) == "compute:xen"
    nic = net.start_guest(port)
    traffic.await_ping(nic, net.peer)
    xenbridge(*PLUG, port.id.upper(), "--wait", 0)


def test_ports_that_cannot_be_ours_are_refused(net, ovs, xenbridge):
    elsewhere = net.unbound_port(**{"binding:host_id": "other"})
    dhcp = net.unbound_port(device_owner="network:dhcp", security_groups=[])
    free, _ = (net.unbound_port(name="twin") for _ in range(2))
    for arguments, status, cause in (
        ([elsewhere.id], 1, "is bound to other, and this is dom0"),
        ([dhcp.id], 1, "belongs to network:dhcp"),
        (["twin"], 2, "2 ports are called 'twin'"),
        ([""], 2, "no port with the name or id"),
        ([free.id, "--mac", dhcp.mac], 2, f"has MAC address {free.mac}"),
        ([free.id, "--bridge", "br-absent"], 1, "br-absent should be present"),
    ):
        assert cause in xenbridge.error(*PLUG, *arguments, status=status)
    assert [host_of(p) for p in (elsewhere, dhcp, free)] == ["other", "", ""]
    assert owner_of(free) == ""
    assert xenbridge.json("list") == []


def test_a_port_that_neutron_cannot_bind_here_is_left_unbound(ovs, xenbridge):
    provider = {
        "provider:network_type": "vlan",
        "provider:physical_network": "unmapped",
        "provider:segmentation_id": 7,
    }
    network = tenants.create("networks", "network", **provider)
    port_id = tenants.create("ports", "port", network_id=network["id"])["id"]
    assert "binding_failed" in xenbridge.error(*PLUG, port_id, status=1)
    assert not tenants.call("GET", f"ports/{port_id}")["binding:host_id"]

    xenbridge.configure(
        "[DEFAULT]\nhost = agentless\n", ovsdb_connection=ovs.connection
    )
    for words in ((*PLUG, port_id), ("gc", "--from-neutron")):
        assert "no agent on 'agentless'" in xenbridge.error(*words, status=2)


def test_the_wait_says_why_a_port_is_not_active(net, xenbridge):
    disabled = net.unbound_port(admin_state_up=False)
    assert "disabled" in xenbridge.error(
        *PLUG, disabled.id, "--wait", status=1
    )


def test_adopt_by_mac_and_undo(net, make_network, ovs, xenbridge):
    port, plugged, twin = net.port(), net.port(), net.port()
    make_network().port(mac_address=twin.mac)
    elsewhere = net.unbound_port(**{"binding:host_id": "other"})
    xenbridge(*PLUG, plugged.id)
    web, db, *skipped = (
        start_under_xl(net, ovs, each, name)
        for each, name in (
            (port, "web"),
            (plugged, "db"),
            (twin, "twin"),
            (elsewhere, "away"),
        )
    )

    trial = xenbridge.results("adopt", "--from-neutron", "web")
    assert trial == {port.id: "adopted"}
    traffic.await_ping_on_each_device(web, net.peer)
    rest = xenbridge.json("adopt", "--from-neutron", status=1)

    assert [row["result"] for row in rest] == ["adopted", "skipped", "skipped"]
    assert twin.id in rest[1]["detail"] + rest[2]["detail"]
    traffic.await_ping_on_each_device(db, net.peer)
    assert {nic.vif.name for nic in skipped} < set(ovs.ports("br-int"))

    ovs.vsctl("del-port", web.tap.name)
    web.load_pv_drivers()
    assert xenbridge.results("adopt", "--undo", "web") == {port.id: "undone"}
    net.await_agent()
    assert port.status == "ACTIVE"
    assert ovs.carriers(port.id) == [web.vif.name]
    traffic.await_ping(web, net.peer)
    assert traffic.breaches(web.vif, port, net.peer) == {}


@pytest.mark.parametrize(
    "known_by",
    [
        "its twin",
        pytest.param("device_id", marks=pytest.mark.soak),
        pytest.param("mark", marks=pytest.mark.soak),
    ],
)
def test_adopt_leaves_a_stopped_instance_its_port(
    net, make_network, ovs, xenbridge, known_by
):
    stopped, instance = make_network().port(), str(uuid.uuid4())
    if known_by == "its twin":
        net.unbound_port(mac_address=stopped.mac)
    elif known_by == "device_id":
        stopped.update(device_id=instance)
    else:
        xenbridge(*PLUG, stopped.id, "--instance", instance)
    nic = start_under_xl(net, ovs, stopped, "web")

    (row,) = xenbridge.json("adopt", "--from-neutron", "web", status=1)

    assert row["result"] == "skipped"
    assert stopped.id in row["detail"] and "xenbridge plug" in row["detail"]
    assert nic.vif.name in ovs.ports("br-int")


def test_a_bound_port_with_no_owner_is_reported_and_given_one(net, xenbridge):
    port = net.port()
    net.boot(port)
    port.update(device_owner="")
    steps = xenbridge.why(port.id, "--from-neutron", status=0)
    assert "no device_owner" in steps["neutron"][1]
    xenbridge(*PLUG, port.id)
    assert owner_of(port) == "compute:xen"


def test_a_corrected_mac_address_reaches_the_firewall(net, xenbridge):
    port = net.port()
    plug = "plug", "--port", port.id, "--mac"
    xenbridge(*plug, "00:16:3e:00:00:09", "--hotplug")
    net.await_active(port)

    xenbridge(*plug, port.mac)

    nic = net.start_guest(port)
    traffic.await_ping(nic, net.peer)
    net.await_agent()
    assert port.status == "ACTIVE"
    assert traffic.breaches(nic.tap, port, net.peer) == {}


def test_gc_reads_every_page_and_only_as_an_admin(
    net, ovs, xenbridge, monkeypatch
):
    deleted, *kept = (net.port() for _ in range(5))
    for port in (deleted, *kept):
        port.plug()
    tenants.call("DELETE", f"ports/{deleted.id}")
    time.sleep(1)  # A port's age is kept in whole seconds.
    gc = ("gc", "--from-neutron", "--min-age", 0, "--remove")

    monkeypatch.setenv("OS_TOKEN", "member")
    assert "need the role service" in xenbridge.error(*gc, status=2)
    assert len(xenbridge.json("list")) == 5

    monkeypatch.setenv("OS_TOKEN", "admin")
    assert xenbridge.results(*gc) == {deleted.id: "removed"}
    assert set(xenbridge.by_port("list")) == {port.id for port in kept}


def test_os_cloud_and_bad_credentials(net, xenbridge, tmp_path, monkeypatch):
    for name in ("OS_AUTH_TYPE", "OS_TOKEN", "OS_ENDPOINT"):
        monkeypatch.delenv(name)
    clouds = tmp_path / "clouds.yaml"
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(clouds))
    entry = (
        "  {}: {{auth_type: admin_token, "
        "auth: {{token: hunter2, endpoint: '{}'}}}}"
    )
    lines = [
        "clouds:",
        entry.format("here", "http://127.0.0.1:9696"),
        entry.format("down", "http://127.0.0.1:9"),
    ]
    clouds.write_text("\n".join(lines))
    gc = ("gc", "--from-neutron")

    assert xenbridge.json(*gc, "--os-cloud", "here") == []
    errors = [
        xenbridge.error(*gc, status=2),
        xenbridge.error(*gc, "--os-cloud", "absent", status=2),
        xenbridge(*gc, "--os-cloud", "down", status=3).stderr,
    ]
    clouds.write_text("\n".join(lines).replace("hunter2,", "hunter2 ]"))
    errors.append(xenbridge(*gc, "--os-cloud", "here", status=2).stderr)

    for error, cause in zip(
        errors, ("--os-cloud", "absent", "127.0.0.1:9", "line 2"), strict=True
    ):
        assert cause in error
        assert "hunter2" not in error

# SPDX-License-Identifier: Apache-2.0
import sys

import pytest

from os_vif_xenbridge.testing import commands, guests, ports


@pytest.fixture
def on_br_int(ovs):
    """Start a guest with the original fault: the wrong device is wired."""

    def start(number, bridge="br-int", **ids):
        port = ports.port(number)
        nic = guests.XenNic(number, port.mac, f"10.0.3.{number + 10}", xl=True)
        usual = {"iface-id": port.id, "xen-vm-uuid": port.instance.uuid}
        ids = {k.replace("_", "-"): v for k, v in ids.items()}
        nic.attach(ovs, bridge, {k: v for k, v in (usual | ids).items() if v})
        ovs.tag(nic.vif.name, 3)
        return port, nic

    return start


@pytest.mark.parametrize("word", ["name", "uuid", "id", "mac", "device"])
def test_one_guest_as_a_trial(xenbridge, ovs, on_br_int, router, word):
    port, nic = on_br_int(1, xen_vm_name="web")
    _, other = on_br_int(2, xen_vm_name="db")
    guest = {
        "name": "web",
        "uuid": port.instance.uuid.upper(),
        "id": port.id[:6],
        "mac": port.mac.upper(),
        "device": nic.tap.name,
    }[word]

    (row,) = xenbridge.json("adopt", guest)

    assert (row["port"], row["result"]) == (port.id, "adopted")
    assert f"bridge={port.id}:1500,script=vif-xenbridge" in row["next"]
    assert "xl config-update web" in row["next"]
    ovs.bind(port.id, 3)
    assert nic.ping(router.address) == 3
    assert other.vif.name in ovs.ports("br-int")
    assert xenbridge.results("adopt", guest) == {port.id: "unchanged"}


def test_a_word_that_fits_no_guest_or_two_moves_nothing(
    xenbridge, on_br_int, unchanged
):
    port, _ = on_br_int(1, xen_vm_name="web")
    on_br_int(2, attached_mac=port.mac)
    with unchanged():
        for words, cause in (
            (["web", "nobody"], "'nobody'"),
            ([""], "no guest"),
            ([port.mac], "fits 2"),
            (["--undo"], "name the guests"),
        ):
            assert cause in xenbridge.error("adopt", *words, status=2)


def test_undo(xenbridge, ovs, on_br_int, router, unchanged):
    port, nic = on_br_int(1, xen_vm_name="web")
    xenbridge("adopt")
    with unchanged():
        dry = xenbridge.results("adopt", "--undo", "web", "--dry-run")
    assert dry == {port.id: "would-undo"}

    assert xenbridge.results("adopt", "--undo", "web") == {port.id: "undone"}

    assert ovs.bridges() == ["br-int"]
    assert ovs.carriers(port.id) == [nic.vif.name, nic.tap.name]
    assert nic.ping(router.address) == 0
    ovs.tag(nic.tap.name, 3)
    assert nic.ping(router.address) == 3
    again = xenbridge.results("adopt", "--undo", "web")
    assert again == {port.id: "unchanged"}
    assert xenbridge.results("adopt") == {port.id: "adopted"}


@pytest.mark.parametrize(
    "fields", [{"kind": "hybrid"}, {"bridge": "tbr-01234567-89"}]
)
def test_undo_skips_what_it_would_cut_off(xenbridge, boot, unchanged, fields):
    port, _ = boot(1, **fields)
    with unchanged():
        results = xenbridge.results("adopt", "--undo", port.id, status=1)
    assert results == {port.id: "skipped"}


PLUG_WITH_OS_VIF = """
import sys
import os_vif
from oslo_config import cfg
from os_vif_xenbridge.testing import ports

cfg.CONF(["--config-file", sys.argv[1]])
os_vif.initialize()
for number in map(int, sys.argv[2:]):
    ports.port(number, plugin="ovs", datapath_type="netdev", mtu=None).plug()
"""


def per_port_bridges(ovs, *numbers):
    """Have os-vif's own ``ovs`` plugin plug ports; return their bridges."""
    path = ovs.directory / "os-vif.conf"
    path.write_text(
        f"[os_vif_ovs]\novsdb_connection = {ovs.connection}\n"
        "per_port_bridge = true\n[vif_plug_ovs_privileged]\n"
        f"helper_command = {sys.prefix}/bin/privsep-helper "
        f"--config-file {path}\n"
    )
    commands.run(sys.executable, "-c", PLUG_WITH_OS_VIF, path, *numbers)
    ids = [ports.port(number).id for number in numbers]
    for port_id in ids:
        ovs.bind(port_id, 3)
    return [f"pb{port_id[:12]}" for port_id in ids]


def test_adopt_cures_the_original_fault(
    xenbridge, ovs, router, on_br_int, unchanged
):
    (port, nic), (pv_port, pv_nic) = on_br_int(1), on_br_int(2)
    pv_nic.load_pv_drivers()
    both = [port.id, pv_port.id]
    assert nic.ping(router.address, count=1) == 0

    with unchanged():
        found = xenbridge.by_port("check", status=1)
        forecast = xenbridge.results("adopt", "--dry-run")
    assert found[port.id]["found"] == "directly on br-int"
    assert "xenbridge adopt" in found[pv_port.id]["remedy"]
    assert forecast == dict.fromkeys(both, "would-adopt")

    assert xenbridge.results("adopt") == dict.fromkeys(both, "adopted")
    for port_id in both:
        ovs.bind(port_id, 3)
    assert nic.ping(router.address)
    assert pv_nic.ping(router.address)
    assert xenbridge.json("check") == []
    # Nova's next plug finds the port to be its own.
    port.plug()
    assert nic.ping(router.address)

    nic.destroy(ovs)
    _, nic = on_br_int(1, iface_id=None)
    assert xenbridge.results("adopt") == {port.id: "adopted"}
    ovs.settle()
    assert nic.ping(router.address)


def test_adopt_says_why_not_and_goes_on(xenbridge, ovs, on_br_int):
    good, _ = on_br_int(1)
    on_br_int(2, iface_id=None)
    twin, _ = on_br_int(3)
    on_br_int(4, iface_id=twin.id)
    on_br_int(5, xs_vif_uuid=ports.port(99).id)
    on_br_int(6, xen_vm_uuid=None)
    blocked, _ = on_br_int(7)
    ovs.add_bridge(blocked.bridge)
    ovs.add_bridge("br-other")
    on_br_int(8, "br-other")
    commands.run("ip", "link", "add", "brq-test", "type", "bridge")
    guests.Device("vif9.0", ports.port(9).mac).enslave("brq-test")

    rows = xenbridge.json("adopt", status=1)

    by_port = {row["port"]: row for row in rows}
    assert by_port[good.id]["result"] == "adopted"
    assert by_port[blocked.id]["result"] == "failed"
    assert "not ours" in by_port[blocked.id]["detail"]
    why = {
        int(row["detail"][3]): row["detail"]
        for row in rows
        if row["result"] == "skipped"
    }
    assert why.keys() == {2, 3, 4, 5, 6, 9}
    assert f"--mac {ports.port(2).mac}" in why[2]
    assert "same port id" in why[3]
    assert "set xenapi_url" in why[5]
    assert "its instance" in why[6]
    assert "Linux bridge" in why[9]
    assert [
        ovs.vsctl("port-to-br", f"vif{number}.0") for number in range(1, 9)
    ] == [good.bridge, *["br-int"] * 6, "br-other"]


def test_adopt_takes_over_from_per_port_bridge(
    xenbridge, ovs, router, unchanged
):
    hvm, pv, stopped = (ports.port(n) for n in (1, 2, 3))
    hvm_nic = guests.XenNic(1, hvm.mac, "10.0.3.11")
    pv_device = guests.Device(pv.vif.vif_name, pv.mac, "10.0.3.12")
    named_by_guest, spare, _ = per_port_bridges(ovs, 1, 2, 3)
    hvm_nic.attach(ovs, named_by_guest)
    both = [hvm.id, pv.id]
    assert xenbridge.json("check") == []

    still_on = "[os_vif_ovs]\nper_port_bridge = true\n"
    with unchanged():
        forecast = xenbridge.results("adopt", "--dry-run")
        xenbridge.configure(still_on, ovsdb_connection=ovs.connection)
        refusal = xenbridge.results("adopt", status=1)
    assert forecast == dict.fromkeys(both, "would-adopt")
    assert refusal == dict.fromkeys(both, "skipped")

    xenbridge.configure(ovsdb_connection=ovs.connection)
    assert xenbridge.results("adopt") == dict.fromkeys(both, "adopted")
    for port_id in both:
        ovs.bind(port_id, 3)
    assert hvm_nic.ping(router.address)
    assert pv_device.ping(router.address)
    assert spare not in ovs.bridges()
    assert named_by_guest in ovs.bridges()
    old_links = [name for name in ovs.ports("br-int") if "ibp" in name]
    assert old_links == [f"ibp{stopped.id}"]
    assert xenbridge.json("check") == []


def test_a_failed_takeover_leaves_the_old_wiring_working(
    xenbridge, ovs, router, unchanged
):
    port = ports.port()
    nic = guests.XenNic(1, port.mac, "10.0.3.11")
    nic.attach(ovs, *per_port_bridges(ovs, 1))
    ovs.add_bridge(port.bridge)
    with unchanged():
        assert xenbridge.results("adopt", status=1) == {port.id: "failed"}
    assert nic.ping(router.address)


@pytest.mark.parametrize("was_plugged", [False, True])
def test_adopt_finishes_a_takeover_that_was_cut_short(
    xenbridge, ovs, router, was_plugged
):
    port = ports.port()
    nic = guests.XenNic(1, port.mac, "10.0.3.11")
    old = f"ibp{port.id}"
    nic.attach(ovs, *per_port_bridges(ovs, 1), {"neutron-port-uuid": port.id})
    ovs.vsctl(
        *("remove", "Interface", old, "external_ids", "iface-id", "--"),
        *(
            "set",
            "Interface",
            old,
            f"external_ids:neutron-port-uuid={port.id}",
        ),
    )
    if was_plugged:
        port.plug()
    assert xenbridge.results("adopt") == {port.id: "adopted"}
    ovs.bind(port.id, 3)
    assert nic.ping(router.address)
    assert old not in ovs.ports("br-int")

# SPDX-License-Identifier: Apache-2.0
"""Security groups hold and the host is closed, with no rule typed by hand."""

import pathlib
import select
import socket

import pytest

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import firewall
from os_vif_xenbridge.testing import commands
from tests.functional.linux import rig
from tests.support import command

# Hosts that followed an earlier manual have these.
OPERATORS_RULES = [
    "-A FORWARD -i xbr+ -m physdev --physdev-is-bridged -j ACCEPT",
    "-t raw -A PREROUTING -i xbr+ -j CT --notrack",
    "-I INPUT -i xbr+ -j DROP",
]
TABLES = ("raw", "mangle", "filter")


def iptables(words):
    commands.run("iptables", *words.split())


def our_rules():
    saved = commands.run("iptables-save") + commands.run("ip6tables-save")
    return sorted(
        line.partition(" [")[0]
        for line in saved.splitlines()
        if "xenbridge" in line
    )


def flush():
    for table in TABLES:
        iptables(f"-t {table} -F")
        iptables(f"-t {table} -X")


def call_iptables(value):
    rig.sysctl("bridge/bridge-nf-call-iptables").write_text(str(value))


def bridged(side, device):
    return f"-m physdev --physdev-is-bridged --physdev-{side} {device}"


def add_agents_rules(tap):
    """Send the port's frames through its group's chain, then accept them."""
    iptables("-N group")
    iptables("-N sg-chain")
    for side in ("in", "out"):
        iptables(f"-A FORWARD {bridged(side, tap)} -j sg-chain")
        iptables(f"-A sg-chain {bridged(side, tap)} -j group")
    iptables("-A sg-chain -j ACCEPT")
    iptables("-A group -m conntrack --ctstate INVALID,UNTRACKED -j DROP")


@pytest.fixture(autouse=True)
def netfilter(shared_ovs):
    call_iptables(1)
    yield
    iptables("-P FORWARD ACCEPT")
    flush()


@pytest.fixture(params=["hybrid", "linuxbridge"])
def it(request, tenant):
    made = tenant(request.param)
    made.port.plug()
    return made


@pytest.fixture
def nic(it):
    it.wire_up()
    add_agents_rules(it.port.vif.vif_name)
    booted = it.boot()
    yield booted
    booted.destroy()


@pytest.fixture
def xenbridge(shared_ovs, tmp_path):
    made = command.Command(tmp_path / "nova.conf")
    made.configure(ovsdb_connection=shared_ovs.connection)
    return made


def echoes_on_each_device(nic):
    counts = []
    for device in nic.devices:
        nic.use(device)
        counts.append(nic.ping(rig.PEER))
    return counts


@pytest.mark.parametrize("typed_rules", [[], OPERATORS_RULES])
def test_a_group_holds_for_both_devices_under_a_drop_policy(nic, typed_rules):
    for words in (*typed_rules, "-P FORWARD DROP"):
        iptables(words)
    assert echoes_on_each_device(nic) == [3, 3]

    iptables("-A group -p icmp -j DROP")
    assert echoes_on_each_device(nic) == [0, 0]


def udp_socket(device=None):
    opened = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    if device:
        opened.setsockopt(
            socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode()
        )
    return opened


def test_a_group_with_no_egress_leaves_conntrack_empty(nic):
    def added_by_500_flows():
        count = pathlib.Path("/proc/sys/net/netfilter/nf_conntrack_count")
        before = int(count.read_text())
        with nic.tap.guest.entered(), udp_socket("eth0") as guest:
            for port in range(2000, 2500):
                guest.sendto(b"", (rig.PEER, port))
        return int(count.read_text()) - before

    assert nic.ping(rig.PEER) == 3
    iptables("-I group -j DROP")
    assert added_by_500_flows() <= 0
    iptables("-t raw -F xenbridge")
    assert added_by_500_flows() > 400


@pytest.mark.parametrize("destination", ["255.255.255.255", "224.0.0.1"])
def test_no_frame_from_the_unspecified_address_reaches_the_host(
    request, it, destination
):
    nic = it.boot()
    request.addfinalizer(nic.destroy)
    # This device has no address yet, so it sends from 0.0.0.0.
    with nic.vif.guest.entered():
        guest = udp_socket("eth0")
    with guest, udp_socket() as service:
        service.bind(("0.0.0.0", 7777))
        guest.sendto(b"first", (destination, 7777))
        assert select.select([service], [], [], 0.3)[0] == []

        iptables("-t mangle -F xenbridge")
        service.settimeout(30)
        guest.sendto(b"second", (destination, 7777))
        assert service.recv(9) == b"second"


def test_the_rules_go_with_the_last_port(it, tenant):
    second = tenant("hybrid").port
    with_one = our_rules()
    second.plug()
    it.port.unplug()
    assert our_rules() == with_one != []
    second.unplug()
    assert our_rules() == []


@pytest.mark.parametrize("moment", ["before", "after"])
def test_their_removal_gives_way_to_a_plug_in_another_process(
    tenant, monkeypatch, moment
):
    port, restore = tenant("hybrid").port, firewall._restore
    firewall.install(Deadline.after(60))
    wanted = our_rules()

    def restore_beside_a_plug(program, lines, deadline):
        is_removal = "-X xenbridge" in lines
        if is_removal and moment == "before":
            port.plug()
        done = restore(program, lines, deadline)
        if is_removal and moment == "after":
            port.plug()
        return done

    monkeypatch.setattr(firewall, "_restore", restore_beside_a_plug)
    firewall.remove_unless_needed(Deadline.after(60))

    assert port.bridge in rig.links()
    assert our_rules() == wanted != []


def test_lost_rules_are_an_error_that_repair_mends(it, nic, xenbridge):
    before = our_rules()
    flush()
    iptables("-P FORWARD DROP")
    add_agents_rules(it.port.vif.vif_name)
    assert nic.ping(rig.PEER) == 0
    assert xenbridge.codes() == {"no-host-rules": "error"}
    assert xenbridge.cause(it.port.id).startswith("firewall: ")

    assert xenbridge.results("repair") == {it.port.id: "repaired"}
    assert (nic.ping(rig.PEER), our_rules()) == (3, before)


def test_with_the_sysctl_off_a_group_holds_or_is_reported(it, nic, xenbridge):
    iptables("-A group -p icmp -j DROP")
    call_iptables(0)
    assert (nic.ping(rig.PEER), xenbridge.codes()) == (0, {})

    # As on a bridge that neutron's agent, or an earlier release, has made.
    rig.ip(
        f"link set {it.port.vif.bridge_name} type bridge nf_call_iptables 0"
    )
    assert nic.ping(rig.PEER) == 3
    assert xenbridge.codes() == {"firewall-off": "error"}
    assert "bridge-nf-call-iptables = 0" in xenbridge.cause(it.port.id)
    parts = {r["part"]: r["state"] for r in xenbridge.json("status", status=1)}
    assert parts["firewall"] == "failed"

    is_ours = it.kind == "hybrid"
    xenbridge("repair", status=0 if is_ours else 1)
    assert nic.ping(rig.PEER) == (0 if is_ours else 3)

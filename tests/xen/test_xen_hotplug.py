# SPDX-License-Identifier: Apache-2.0
"""Guests whose configurations name their ports, under xl and libvirt.

Each toolstack's one guest goes through the tests in their order.
"""

import contextlib
import json
import re
import shlex

import pytest

from os_vif_xenbridge.testing import commands
from tests.xen import domains, hosts

ON_OVS = hosts.Nic(hosts.RED, hosts.JUMBO)
ON_LINUX = hosts.Nic(hosts.GREEN, hosts.JUMBO)
ON_BR_INT = hosts.Nic(hosts.BLUE)
NICS = (ON_OVS, ON_LINUX, ON_BR_INT)
BRIDGES_AND_SCRIPTS = {
    ON_OVS: (f"{ON_OVS.id}:9000", "vif-xenbridge"),
    ON_LINUX: (f"{ON_LINUX.id}:9000:linux/brq-green", "vif-xenbridge"),
    ON_BR_INT: ("br-int", "vif-openvswitch"),
}


class Xl(domains.Guest):
    """It has no uuid=, and so a new UUID at each start."""

    file = "/etc/xen/db.cfg"

    def start(self):
        specs = [
            f"mac={nic.mac},bridge={bridge},script={script}"
            + ",vifname=db1" * (nic is ON_LINUX)
            for nic, (bridge, script) in BRIDGES_AND_SCRIPTS.items()
        ]
        self._dom0.write(self.file, self.xl_config(specs))
        self._dom0.run("xl", "create", self.file)

    def follow(self, advice):
        file, new, command = re.fullmatch(
            r"in (\S+), .*, set (\S+) and run: (.*)", advice
        ).groups()
        old = "bridge=br-int,script=vif-openvswitch"
        self._dom0.write(file, self._dom0.run("cat", file).replace(old, new))
        self._dom0.run(*shlex.split(command))

    def autostart(self):
        self._dom0.run("mkdir", "-p", "/etc/xen/auto")
        self._dom0.run("ln", "-s", self.file, "/etc/xen/auto")
        self._dom0.run("systemctl", "unmask", "xendomains")

    @contextlib.contextmanager
    def saved(self):
        self._dom0.run("xl", "save", self.name, "/srv/saved")
        yield
        self._dom0.run("xl", "restore", "/srv/saved")

    def remove(self):
        self._dom0.attempt("xl", "destroy", self.name)
        self._dom0.run("rm", "-rf", self.file, "/etc/xen/auto")
        self._dom0.run("systemctl", "mask", "xendomains")


class Libvirt(domains.Guest):
    """libvirtd starts it while confined by AppArmor."""

    def start(self):
        self._confine_libvirtd()
        self._define(
            self.libvirt_xml(
                f"<interface type='bridge'><mac address='{nic.mac}'/>"
                f"<source bridge='{bridge}'/><script path='{script}'/>"
                + "<target dev='db1'/>" * (nic is ON_LINUX)
                + "</interface>"
                for nic, (bridge, script) in BRIDGES_AND_SCRIPTS.items()
            )
        )
        self._virsh("start", self.name)
        pid = self._dom0.run("pidof", "libvirtd")
        label = self._dom0.run("cat", f"/proc/{pid}/attr/current")
        assert label == "libvirtd (enforce)"

    def follow(self, advice):
        new, command = re.fullmatch(
            r"in the .*, set (<source.*/>) and .* running: (.*)", advice
        ).groups()
        old = r"<source bridge='br-int'/>\s*<script[^>]*>"
        sed = f"sed -Ezi {shlex.quote(f's|{old}|{new}|')}"
        self._dom0.write("/tmp/editor", f'{sed} "$1"')
        self._dom0.run("env", "EDITOR=sh /tmp/editor", *shlex.split(command))

    def autostart(self):
        self._virsh("autostart", self.name)
        self._dom0.run("systemctl", "enable", "libvirtd.service")

    @contextlib.contextmanager
    def saved(self):
        self._virsh("save", self.name, "/srv/saved")
        yield
        self._virsh("restore", "/srv/saved")

    def remove(self):
        self._dom0.attempt(*domains.VIRSH, "destroy", self.name)
        self._virsh("undefine", self.name)

    def _confine_libvirtd(self):
        self._dom0.run("apparmor_parser", "/etc/apparmor.d/usr.sbin.libvirtd")
        self._dom0.run("systemctl", "stop", "libvirtd.service")

    def _define(self, xml):
        self._virsh("define", "/dev/stdin", stdin=xml.encode())

    def _virsh(self, *arguments, **options):
        return self._dom0.run(*domains.VIRSH, *arguments, **options)


@pytest.fixture(scope="module")
def daemon(dom0):
    assert "running" in dom0.xenbridge("install")
    yield
    dom0.run("systemctl", "stop", "xenbridge")


@pytest.fixture(scope="module", params=[Xl, Libvirt], ids=["xl", "libvirt"])
def guest(request, dom0, daemon):
    assert dom0.xenbridge("list", "-f", "value") == ""
    with (
        dom0.unplugging(*NICS),
        contextlib.closing(request.param(dom0, "db")) as made,
    ):
        try:
            made.start()
            made.await_boot(NICS)
            yield made
        finally:
            made.remove()


def assert_started_through_the_daemon(dom0, guest):
    log = dom0.run("journalctl", "--boot", "--unit=xenbridge")
    assert f"added port {guest.devices(0)[0]}" in log
    assert "attached device db1" in log


def assert_all_is_well(dom0, guest):
    assert [guest.ping(nic, packet=nic.mtu) for nic in NICS] == [3, 3, 3]
    assert dom0.check() == []
    rows = json.loads(dom0.xenbridge("why", guest.name, "-f", "json"))
    seen = {(row["port"], row["step"]) for row in rows if row["state"] == "ok"}
    assert {(nic.id, "device") for nic in NICS} < seen
    assert (ON_OVS.id, "integration-bridge") in seen


def test_a_guest_started_with_nothing_plugged_has_jumbo_frames(dom0, guest):
    assert guest.ping(ON_OVS) == 0
    dom0.bind(ON_OVS)
    assert guest.ping(ON_OVS, packet=hosts.JUMBO) == 3
    assert guest.ping(ON_LINUX, packet=hosts.JUMBO) == 3
    assert dom0.links()["db1"]["master"] == ON_LINUX.bridge
    assert "hotplug ok" in dom0.xenbridge("status", "-f", "value")
    assert_started_through_the_daemon(dom0, guest)


def test_systemd_restarts_a_daemon_that_is_killed(dom0, guest):
    def restarts():
        return int(dom0.run("systemctl", "show", "-PNRestarts", "xenbridge"))

    before = restarts()
    with guest.pinging(ON_OVS) as echoes:
        dom0.run("systemctl", "kill", "--signal=KILL", "xenbridge")
        commands.wait_until(lambda: restarts() > before, "a restart", 600)
        dom0.run("systemctl", "start", "xenbridge")
    assert sorted(echoes) == list(range(len(echoes)))


def test_systemctl_reload(dom0, daemon):
    def process():
        return dom0.run("systemctl", "show", "-PMainPID", "xenbridge")

    def log():
        return dom0.run("journalctl", "--boot", "--unit=xenbridge")

    before = process()
    dom0.run("systemctl", "reload", "xenbridge")
    commands.wait_until(lambda: "Reloaded the opt" in log(), "a reload", 300)
    assert process() == before
    # Each source works on real Xen.
    assert not re.findall("Cannot (?:watch|follow) .*", log())


def test_a_second_guest_on_the_port_is_refused_by_xl_create(dom0, guest):
    bridge, script = BRIDGES_AND_SCRIPTS[ON_LINUX]
    dom0.write(
        "/tmp/twin.cfg",
        'name = "twin"\ntype = "hvm"\nmemory = 64\nvga = "none"\nvnc = 0\n'
        f'vif = ["mac={ON_LINUX.mac},bridge={bridge},script={script}"]',
    )
    done = dom0.attempt("xl", "create", "-p", "/tmp/twin.cfg")
    dom0.attempt("xl", "destroy", "twin")
    assert done.returncode
    assert "but has db1 of instance" in done.stderr
    assert guest.ping(ON_LINUX) == 3


def test_a_guest_moved_by_its_mac_stays_cured_over_its_reboot(dom0, guest):
    nic, (device, _) = ON_BR_INT, guest.devices(2)
    # The id, which neutron would supply, is there only for adopt's advice.
    dom0.vsctl("set", "Interface", device, f"external_ids:iface-id={nic.id}")
    (row,) = json.loads(dom0.xenbridge("adopt", "--dry-run", "-f", "json"))
    dom0.vsctl("remove", "Interface", device, "external_ids", "iface-id")
    ids = ("--port", nic.id, "--mac", nic.mac, "--name", guest.name)
    dom0.xenbridge("plug", *ids, "--hotplug")
    dom0.bind(nic)
    assert dom0.vsctl("port-to-br", device) == nic.bridge

    guest.follow(row["next"])
    guest.reboot(NICS)

    assert dom0.vsctl("port-to-br", guest.devices(2)[0]) == nic.bridge
    assert_all_is_well(dom0, guest)


def test_an_autostarted_guest_has_its_network_after_dom0s_reboot(
    dom0, guest, files
):
    guest.autostart()
    dom0.reboot()
    guest.await_boot(NICS)
    assert_started_through_the_daemon(dom0, guest)
    assert_all_is_well(dom0, guest)


def test_a_restored_guest_has_its_ports_plugged(dom0, guest):
    with guest.saved():
        dom0.xenbridge("unplug", "--all")
    dom0.bind(ON_OVS)
    dom0.bind(ON_BR_INT)
    assert_all_is_well(dom0, guest)


def test_limits_hold_both_ways_on_the_kernel_datapath(dom0, guest):
    uplink = ON_OVS.device("xbu")

    def identity():
        return dom0.vsctl(
            *("get", "Port", uplink, "_uuid", "tag"),
            *("--", "get", "Interface", uplink, "ofport"),
        )

    def burst():
        """Send 220 kbit. Return how many of the 20 echoes came back."""
        printed = guest.probe(ON_OVS, "ping -q -c 20 -i 0.05 -W 2 -s 1350")
        print(printed)
        return int(re.search(r"(\d+) packets received", printed)[1])

    seen = identity()
    assert burst() == 20

    with guest.pinging(ON_OVS) as echoes:
        policing = "ingress_policing_rate=16", "ingress_policing_burst=32"
        dom0.vsctl("set", "Interface", uplink, *policing)
        commands.wait_until(
            lambda: dom0.vsctl("get", "Interface", uplink, "type") == '""',
            "a veth link",
            600,
        )
    print(f"{max(echoes) + 1 - len(echoes)} of {len(echoes)} pings were lost")
    assert 0 < burst() < 12

    rate = "other_config:max-rate=16000"
    dom0.vsctl(
        *("set", "Interface", uplink, "ingress_policing_rate=0"),
        *("--", "set", "Port", uplink, "qos=@qos"),
        *("--", "--id=@qos", "create", "QoS", "type=linux-htb", rate),
        *("queues:0=@queue", "--", "--id=@queue", "create", "Queue", rate),
    )
    assert 0 < burst() < 16
    dom0.vsctl("clear", "Port", uplink, "qos")
    assert (identity(), burst()) == (seen, 20)

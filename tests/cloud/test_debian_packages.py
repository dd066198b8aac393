# SPDX-License-Identifier: Apache-2.0
"""The manual on Debian 13, with no pip and no admin's credentials."""

import json
import re

import pytest

from tests.cloud import compute, controller, tenants, xl_guests
from tests.cloud.checks import assert_is_filtered, assert_networked
from tests.cloud.compute import guides_commands

LIBVIRTS_GUEST = """
<domain type="xen">
  <name>db1</name>
  <memory unit="MiB">128</memory>
  <os><type>hvm</type><boot dev="hd"/></os>
  <features><acpi/><apic/><pae/></features>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="raw"/>
      <source file="/srv/db1.img"/>
      <target dev="sda"/>
    </disk>
    <serial type="file"><source path="/tmp/db1.log"/></serial>
  </devices>
</domain>
"""


@pytest.fixture(scope="module")
def host(request, compute_host, control_plane, catalogue):
    with compute_host(request, "debian", compute.DebianDom0) as host:
        login = controller.openrc(controller.SERVICE_USER)
        host.shell(login + guides_commands("credential\n", "credentials.md"))
        yield host


def attach(host, guest, network):
    """Return the new port."""
    command = guides_commands("xenbridge attach", "xen.md").strip()
    for old, new in {
        "web1": guest,
        "tenant": network.name,
        "web$": "open",
    }.items():
        command = re.sub(old, new, command)
    (row,) = json.loads(host.shell(f"{command} -f json"))
    return tenants.ExistingPort(network, row["port"])


def assert_has_its_groups(guest):
    assert_networked(guest)
    assert_is_filtered(guest)


@pytest.fixture(scope="module")
def web1(host, networks):
    host.run("cp", "/srv/pv.img", "/srv/web1.img")
    text = xl_guests.FILE.format(disk="/srv/web1.img", vif="")
    host.write("/etc/xen/web1.cfg", text)
    guest = tenants.Guest([attach(host, "web1", networks.blue)])
    host.run("xl", "create", "/etc/xen/web1.cfg")
    return guest


def test_an_xl_guest(host, web1, networks):
    assert_has_its_groups(web1)
    before = host.inventory(), host.run("cat", "/etc/xen/web1.cfg")

    both = tenants.Guest([*web1.ports, attach(host, "web1", networks.green)])
    assert_networked(both)
    host.run("xenbridge", "detach", "web1", both.ports[1].id)
    assert web1.interface(both.ports[1]) is None
    assert (host.inventory(), host.run("cat", "/etc/xen/web1.cfg")) == before


def test_a_nova_guest(host, networks):
    label = host.shell("cat /proc/$(pidof libvirtd)/attr/current")
    assert label == "libvirtd (enforce)"
    before = host.holdings()

    server = tenants.boot(host, "pv", [tenants.Port(networks.red, "open")])
    assert_has_its_groups(server)
    host.shell(guides_commands("xenbridge status"))
    log = f"{compute.INSTANCES}/{server.id}/console.log"
    host.shell(f"head -c 3M /dev/urandom >>{log}")
    compute.await_slowly(
        lambda: int(host.run("stat", "--format=%b", log)) * 512 <= 2 * 2**20,
        "the daemon to trim the console log",
    )
    server.delete()
    assert host.holdings() == before


def test_a_libvirt_guest(host, networks):
    host.run("cp", "/srv/pv.img", "/srv/db1.img")
    host.virsh("define", "/dev/stdin", stdin=LIBVIRTS_GUEST.encode())
    guest = tenants.Guest([attach(host, "db1", networks.blue)])
    host.virsh("start", "db1")
    assert_has_its_groups(guest)

    guest.ports.append(attach(host, "db1", networks.green))
    assert_networked(guest)
    assert host.virsh("dumpxml", "--inactive", "db1").count("<interface") == 2
    gone = guest.ports.pop()
    host.run("xenbridge", "detach", "db1", gone.mac)
    assert guest.interface(gone) is None
    host.virsh("destroy", "db1")
    host.run("xenbridge", "detach", "db1", guest.ports[0].id)
    assert "<interface" not in host.virsh("dumpxml", "db1")


def test_the_hardened_daemon_does_its_jobs(host, web1):
    print(score := host.shell("systemd-analyze security xenbridge | tail -1"))
    assert float(re.search(r"\d\.\d", score)[0]) <= 4
    (port,) = web1.ports
    # A move needs xl.
    drop_in = "/run/systemd/system/xenbridge.service.d"
    host.run("mkdir", drop_in)
    host.write(f"{drop_in}/xl.conf", "[Service]\nExecStartPre=xl list web1\n")
    host.shell("systemctl daemon-reload; systemctl restart xenbridge")
    # A veth needs its privsep helper.
    host.vsctl("set", "Interface", port.uplink, "ingress_policing_rate=99999")
    compute.await_slowly(lambda: port.uplink in host.links(), "a veth link")
    host.vsctl("del-port", port.uplink)
    compute.await_slowly(lambda: host.carriers(port), "a repair")
    assert_has_its_groups(web1)
    log = host.run("journalctl", "--unit=xenbridge")
    assert not re.search("not permitted|Read-only|ermission denied", log), log


def test_an_upgrade_and_a_removal_lose_no_frame(host, web1):
    (port,) = web1.ports
    main_pid = "systemctl show --property=MainPID --value xenbridge"
    before = host.shell(main_pid)
    with web1.pinging(port.network.neighbour.address) as echoes:
        host.shell("apt install --reinstall ./dist/os-vif-xenbridge_*.deb")
        assert host.shell(main_pid) not in (before, "0")
        host.shell("dpkg --remove --force-depends os-vif-xenbridge")
        assert host.shell(main_pid) == "0"
    assert echoes == list(range(len(echoes)))
    assert_has_its_groups(web1)

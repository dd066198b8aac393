# SPDX-License-Identifier: Apache-2.0
"""Stale rows, lost bridges and renamed domains, on the kernel datapath."""

import contextlib
import json

import pytest

from os_vif_xenbridge.testing import commands
from tests.xen import domains, hosts

DISKLESS = 'name = "bare"\ntype = "hvm"\nmemory = 64\nvga = "none"\nvnc = 0\n'

# Xl can only ask a guest to reboot, and this one has no system to ask.
REBOOT = """
import ctypes, sys
xen = ctypes.CDLL("libxenctrl.so.4.17")
xen.xc_interface_open.restype = ctypes.c_void_p
handle = ctypes.c_void_p(xen.xc_interface_open(None, None, 0))
sys.exit(xen.xc_domain_shutdown(handle, int(sys.argv[1]), 1))
"""


def spec(nic):
    linux = nic.network.linux_bridge
    key = f"{nic.id}:linux/{linux}" if linux else nic.id
    return f"mac={nic.mac},bridge={key},script=vif-xenbridge"


@contextlib.contextmanager
def diskless(dom0, nic, *flags, more=""):
    dom0.write("/tmp/bare.cfg", f'{DISKLESS}vif = ["{spec(nic)}"]\n{more}')
    try:
        dom0.run("xl", "create", *flags, "/tmp/bare.cfg")
        yield int(dom0.run("xl", "domid", "bare"))
    finally:
        for line in dom0.run("xl", "list").splitlines():
            if line.startswith("bare"):
                dom0.run("xl", "destroy", line.split()[1])


def leave_rows_for_the_next_domain(dom0, nic):
    """Give OVSDB the rows that a crash of the host would have left."""
    with diskless(dom0, nic, "-p") as domid:
        names = f"vif{domid + 1}.0", f"vif{domid + 1}.0-emu"
    dom0.bind(nic)
    for name in names:
        ids = f'external_ids:attached-mac="{nic.mac}"'
        dom0.vsctl(
            "add-port", nic.bridge, name, "--", "set", "Interface", name, ids
        )
    return names


def test_a_stale_row_and_a_guest_that_starts_before_open_vswitch(dom0):
    old, new = hosts.Nic(hosts.RED), hosts.Nic(hosts.GREEN)
    with dom0.unplugging(old, new):
        names = leave_rows_for_the_next_domain(dom0, old)
        dom0.run("systemctl", "stop", "ovs-vswitchd", "ovsdb-server")
        with diskless(dom0, new, "-p"):
            dom0.run("systemctl", "start", "openvswitch-switch")
            dom0.vsctl("set", "Open_vSwitch", ".", "external_ids:nudge=1")
            assert set(names).isdisjoint(dom0.inventory()["Port"])
            assert {dom0.links()[n]["master"] for n in names} == {new.bridge}
    drop = "priority=65535,dl_vlan=4095,actions=drop"
    dom0.run("ovs-ofctl", "add-flow", "br-int", drop)


def test_a_stale_row_and_then_lost_bridges_under_a_running_guest(dom0):
    old, new = hosts.Nic(hosts.RED), hosts.Nic(hosts.GREEN)
    second = hosts.Nic(hosts.BLUE)
    with dom0.unplugging(old, new, second):
        # Plugged first, so that the rows are there when the devices appear.
        dom0.plug(new, hotplug=True)
        leave_rows_for_the_next_domain(dom0, old)
        specs = [spec(new), spec(second)]
        with domains.under_xl(dom0, "db", specs, pv_drivers=True) as guest:
            guest.await_boot([new, second])
            dom0.bind(second)
            assert guest.ping(new, hosts.RED.neighbour) == 0
            assert (guest.ping(new), guest.ping(second)) == (3, 3)

            dom0.run("xl", "rename", "db", "shop")
            dom0.vsctl("del-br", second.bridge)
            dom0.ip(f"link delete {new.bridge}")
            rows = json.loads(dom0.xenbridge("repair", "shop", "-f", "json"))
            dom0.run("xl", "rename", "shop", "db")

            assert [row["result"] for row in rows] == ["repaired"] * 2
            assert (guest.ping(new), guest.ping(second)) == (3, 3)
            assert dom0.check() == []


@pytest.mark.parametrize(
    "network", [hosts.RED, hosts.GREEN], ids=["ovs", "linux"]
)
def test_rename_restart(dom0, network):
    nic, action = hosts.Nic(network), 'on_reboot = "rename-restart"'
    with dom0.unplugging(nic), diskless(dom0, nic, "-p", more=action) as domid:
        dom0.run("python3", "-c", REBOOT, domid)
        wanted = [f"vif{domid + 1}.0", f"vif{domid + 1}.0-emu"]

        def is_connected():
            links = dom0.links()
            return all("master" in links.get(name, {}) for name in wanted)

        commands.wait_until(is_connected, "the restarted guest's devices", 240)
        assert dom0.run("xl", "domname", domid).startswith("bare-")
        shown = json.loads(dom0.xenbridge("show", "bare", "-f", "json"))
        assert shown["devices"] == wanted

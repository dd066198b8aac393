# SPDX-License-Identifier: Apache-2.0
"""An Open vSwitch and a dom0 that can take a thousand NICs."""

from concurrent import futures
import contextlib
import os
import pathlib
import resource

from os_vif_xenbridge.testing import loading, openvswitch, ports
from tests.hotplug import toolstack


@contextlib.contextmanager
def switch():
    # Each bridge takes ovs-vswitchd several descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with openvswitch.OpenVSwitch() as ovs:
        ovs.add_integration_bridge()
        yield ovs


@contextlib.contextmanager
def dom0():
    """Yield the switch, in its stock place, and the toolstack."""
    with switch() as ovs, toolstack.dom0() as xl:
        os.symlink(ovs.directory, "/run/openvswitch")
        yield ovs, xl


def plug_all(ovs, nics):
    with (
        loading.loaded_plugin(ovsdb_connection=ovs.connection, timeout=600),
        futures.ThreadPoolExecutor(64) as pool,
    ):
        list(pool.map(ports.Port.plug, nics))


def boot_all(ovs, xl, nics, kind):
    """Give each NIC a device and a VLAN, in as few steps as possible."""
    links, rows = [], []
    domains = xl.create_many((nic.id, nic.mac) for nic in nics)
    for nic, domain in zip(nics, domains, strict=True):
        device = f"vif{domain.domid}.0"
        links.append(f"link set {device} up")
        if kind == "ovs":
            rows += ["--", "add-port", nic.bridge, device]
        else:
            links.append(f"link set {device} master {nic.bridge}")
        if kind != "linuxbridge":
            uplink = ("xbu" if kind == "ovs" else "qvo") + nic.id[:11]
            vlan = domain.domid // 20 + 1
            rows += ["--", "set", "Port", uplink, f"tag={vlan}"]
            rows += ["--", "clear", "Port", uplink, "vlan_mode", "trunks"]
    toolstack.ip_batch(links)
    if rows:
        ovs.vsctl(*rows)


def cpu_seconds(pid):
    """Count its children too, such as iptables."""
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2]
    return sum(map(int, fields.split()[11:15])) / os.sysconf("SC_CLK_TCK")

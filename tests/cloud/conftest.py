# SPDX-License-Identifier: Apache-2.0
"""One cloud, and two guests on it, serve the whole run in turn."""

import contextlib
import os
import pathlib
import types

import pytest

from os_vif_xenbridge.testing import commands, openvswitch, sandbox
from tests.cloud import compute, controller, tenants
from tests.xen import machine


@pytest.fixture(scope="session")
def files():
    """Where the suite's script has left the image and the wheel."""
    return pathlib.Path(os.environ["XENBRIDGE_XEN"])


@pytest.fixture(scope="session")
def dom0(files, tmp_path_factory):
    sandbox.require_inside()
    (wheel,) = files.glob("wheel/*.whl")
    logs = files / "logs"
    logs.mkdir(exist_ok=True)
    sockets = tmp_path_factory.mktemp("xen")
    state = tmp_path_factory.mktemp("controller")
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        start(
            machine.powered_on(
                files / "image", sockets, logs, compute.HARDWARE
            )
        )
        commands.run(
            *("ip", "address", "add", f"{controller.ADDRESS}/24"),
            *("dev", compute.MANAGEMENT),
        )
        commands.run("ip", "link", "set", compute.MANAGEMENT, "up")
        control_plane = start(controller.Controller(state, logs).running())
        host = start(contextlib.closing(compute.Dom0(sockets)))
        stack.callback(host.save_logs, logs)
        host.set_up(wheel)
        host.start_services()
        control_plane.discover_hosts()
        yield host


@pytest.fixture(scope="session")
def networks(dom0):
    """Four networks, on VLANs of the compute host's second card."""
    with openvswitch.OpenVSwitch() as ovs:
        commands.run(
            *("ip", "link", "set", compute.TRUNK),
            *("mtu", 9000, "arp", "off", "up"),
        )
        ovs.add_bridge(tenants.PHYSICAL_BRIDGE)
        ovs.vsctl("add-port", tenants.PHYSICAL_BRIDGE, compute.TRUNK)
        # Linux drives the emulated card at up to 4096 bytes.
        mtus = {"red": 4000, "blue": 1450, "green": 1500, "gold": 9000}
        yield types.SimpleNamespace(
            **{
                name: tenants.Network(ovs, name, vlan, mtu)
                for vlan, (name, mtu) in enumerate(mtus.items(), 201)
            }
        )


@pytest.fixture(scope="session")
def catalogue(dom0, files, tmp_path_factory):
    """The images ``pv`` and ``emulated``, a flavor and a security group."""
    qcow2 = tmp_path_factory.mktemp("images") / "pv.qcow2"
    commands.run(
        "qemu-img", "convert", "-Oqcow2", files / "image/pv.img", qcow2
    )
    for name, disk_format, file in (
        ("pv", "qcow2", qcow2),
        ("emulated", "raw", files / "image/emulated.img"),
    ):
        controller.openstack(
            *("image", "create", name, "--file", file),
            *("--disk-format", disk_format),
        )
    # The BIOS takes two minutes to read a kernel from the default, IDE.
    controller.openstack(
        "image", "set", "emulated", "--property=hw_disk_bus=scsi"
    )
    controller.openstack("flavor", "create", "tiny", "--ram=256", "--disk=1")
    tenants.security_group("open", "icmp", "tcp")


@pytest.fixture(scope="session")
def empty_host(dom0):
    """What dom0 holds before its first guest."""
    return dom0.holdings()


@pytest.fixture(scope="session")
def emulated(dom0, networks, catalogue, empty_host):
    """A guest with no PV drivers, from a raw image."""
    return tenants.boot(dom0, "emulated", [tenants.Port(networks.red, "open")])


@pytest.fixture(scope="session")
def pv(dom0, networks, emulated):
    """A guest with PV drivers and four NICs, from a qcow2 image."""
    ports = [tenants.Port(each, "open") for each in vars(networks).values()]
    return tenants.boot(dom0, "pv", ports)

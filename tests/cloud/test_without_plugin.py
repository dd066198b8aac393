# SPDX-License-Identifier: Apache-2.0
"""The same guest without the plugin: both devices carry the port's id."""

import itertools

import pytest

from tests.cloud import compute, tenants
from tests.cloud.controller import openstack

_DOMAIN = """
<domain type="xen">
  <name>control</name>
  <memory unit="MiB">128</memory>
  <os><type>hvm</type><boot dev="hd"/></os>
  <features><acpi/><apic/></features>
  <devices>
    <disk type="file">
      <driver name="qemu" type="raw"/>
      <source file="/tmp/control.img"/>
      <target dev="sda"/>
    </disk>
    <serial type="file"><source path="/tmp/control.log"/></serial>
    <interface type="bridge">
      <mac address="{port.mac}"/>
      <source bridge="br-int"/>
      <virtualport type="openvswitch"/>
    </interface>
  </devices>
</domain>
"""
_ofports = itertools.count(1000)


def put_on_br_int_together(dom0, devices, port):
    """libvirt's Xen driver drops nova's interfaceid, so it is set here."""
    ids = (
        f"external_ids:iface-id={port.id} external_ids:attached-mac={port.mac}"
    )
    dom0.vsctl(*" -- ".join(f"del-port {d}" for d in devices).split())
    # With its old number, a device would find the flows of an earlier try.
    steps = (
        f"add-port br-int {device} -- set Interface {device} {ids} "
        f"ofport_request={next(_ofports)}"
        for device in devices
    )
    dom0.vsctl(*" -- ".join(steps).split())


def answers_once_neutron_has_missed_the_tap(dom0, vif, tap, port):
    """The agent picks one device by chance, and again at each change.

    A missed vif would not last: a guest that uses it removes the tap, and the
    agent then picks again.
    """
    devices = [vif, tap]

    def tagged():
        tags = {d: dom0.vsctl("get", "Port", d, "tag") for d in devices}
        return [device for device, tag in tags.items() if tag != "[]"]

    for _ in range(30):
        put_on_br_int_together(dom0, devices, port)
        compute.await_slowly(tagged, "the agent to tag a device")
        port.await_status("ACTIVE")
        dom0.await_idle_agent()
        before, answers, after = tagged(), port.answers(), tagged()
        print(f"Neutron tagged {after}. The guest answers: {answers}")
        if before == after == [vif]:
            return answers
    return pytest.fail("the agent tagged the tap every time")


@pytest.fixture
def port(dom0, networks, catalogue, empty_host):
    """The port of a running guest that has no Xen drivers."""
    port = tenants.Port(networks.green, "open")
    here = f"--host={dom0.name}", "--device-owner=compute:nova"
    openstack("port", "set", port.id, *here)
    dom0.run("cp", "/srv/emulated.img", "/tmp/control.img")
    dom0.virsh(
        "create", "/dev/stdin", stdin=_DOMAIN.format(port=port).encode()
    )
    yield port
    dom0.virsh("destroy", "control")
    dom0.run("xenbridge", "unplug", "--force", port.id)


def test_neutron_wires_one_device_and_a_guest_on_the_other_is_cut_off(
    dom0, port
):
    vif = f"vif{dom0.virsh('domid', 'control')}.0"
    tap = f"{vif}-emu"
    sent = f"/sys/class/net/{tap}/statistics/rx_packets"
    compute.await_slowly(
        lambda: int(dom0.run("cat", sent)) >= 3, "it to ask for an address"
    )

    assert not answers_once_neutron_has_missed_the_tap(dom0, vif, tap, port)

    # Nothing but the wiring was at fault.
    dom0.run(
        *("xenbridge", "plug", "--port", port.id, "--mac", port.mac),
        *("--instance", dom0.virsh("domuuid", "control")),
    )
    guest = tenants.Guest([port])
    guest.await_network()
    assert guest.ping(port) == 3

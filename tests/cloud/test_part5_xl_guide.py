# SPDX-License-Identifier: Apache-2.0
"""The steps of docs/xen.md, with real neutron on real Xen."""

from tests.cloud import controller, tenants

_GUEST = """\
name = "web1"
type = "hvm"
memory = 256
vga = "none"
vnc = 0
hdtype = "ahci"
boot = "c"
serial = ["file:/tmp/web1.log"]
disk = ["format=raw,vdev=hda,backendtype=qdisk,target=/tmp/web1.img"]
"""


def plug_by_name(dom0, name):
    """Return the line for the guest's file."""
    return dom0.run(
        "env",
        *(f"{key}={text}" for key, text in controller.LOGIN.items()),
        *("xenbridge", "plug", "--from-neutron", "--port", name),
        *("--wait", "--hotplug", "--print", "xl"),
    )


def test_a_new_guest_from_set_up_to_retirement(dom0, networks, catalogue):
    dom0.run("xenbridge", "status")
    dom0.run("cp", "/srv/pv.img", "/tmp/web1.img")
    before = dom0.inventory()

    port = tenants.Port(networks.blue, "open", "--device-owner=compute:xen")
    line = plug_by_name(dom0, port.show()["name"])
    assert port.show()["status"] == "ACTIVE"
    dom0.write("/tmp/web1.cfg", f"{_GUEST}{line}\n")
    dom0.run("xl", "create", "/tmp/web1.cfg")

    guest = tenants.Guest([port])
    guest.await_network()
    assert guest.ping(port) == 3
    assert dom0.carriers(port) == [port.uplink]
    assert dom0.xenbridge("check") == (0, [])

    dom0.run("xl", "destroy", "web1")
    dom0.run("xenbridge", "unplug", port.id)
    port.await_status("DOWN")
    assert dom0.inventory() == before

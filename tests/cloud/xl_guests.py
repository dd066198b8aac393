# SPDX-License-Identifier: Apache-2.0
"""Start an xl guest as docs/xen.md says."""

from tests.cloud import controller, tenants

FILE = """\
name = "web1"
type = "hvm"
memory = 128
vga = "none"
vnc = 0
boot = "c"
serial = ["file:/tmp/web1.log"]
disk = ["format=raw,vdev=sda,backendtype=qdisk,target={disk}"]
{vif}
"""


def start_web1(dom0, network, disk):
    """Return the guest once it has its address."""
    port = tenants.Port(network, "open", "--device-owner=compute:xen")
    vif = dom0.run(
        "env",
        *(f"{key}={text}" for key, text in controller.LOGIN.items()),
        *("xenbridge", "plug", "--from-neutron", "--port"),
        *(port.show()["name"], "--wait", "--print", "xl"),
    )
    assert port.show()["status"] == "ACTIVE"
    dom0.run("cp", "/srv/pv.img", disk)
    dom0.write("/tmp/web1.cfg", FILE.format(disk=disk, vif=vif))
    dom0.run("xl", "create", "/tmp/web1.cfg")
    guest = tenants.Guest([port])
    guest.await_network()
    return guest

# SPDX-License-Identifier: Apache-2.0
"""One port, and neutron's part for each kind of wiring."""

import pathlib

from os_vif_xenbridge.testing import commands, guests, ports

PORT = ports.port(1)
QBR = f"qbr{PORT.id[:11]}"
JUMBO = 9000 - 28
TO_BRIDGES = {
    "patch": "",
    "veth": "",
    "hybrid": f":ovs/br-int:linux/{QBR}",
    "linuxbridge": ":linux/brq-test",
}


class Network:
    """Neutron's part, for one kind of wiring, and a router."""

    def __init__(self, kind, request):
        self.kind = kind
        self.key = f"{PORT.id}:9000{TO_BRIDGES[kind]}"
        self.router = self.ovs = None
        if kind != "linuxbridge":
            self.ovs = request.getfixturevalue("ovs")
            self.router = request.getfixturevalue("router")
        if kind == "veth":
            configure("link_type = veth")

    def wire(self):
        if self.ovs:
            self.ovs.bind(PORT.id, 3)
        elif not self.router:
            self.router = guests.Device(
                "router", "02:00:00:00:00:01", "10.0.3.1", mtu=9000
            )
            self.router.enslave("brq-test")

    def assert_reaches(self, domain):
        for device in domain.nic.devices:
            domain.nic.use(device)
            commands.wait_until(
                lambda: domain.nic.ping("10.0.3.1", 1, JUMBO), "a jumbo echo"
            )

    def as_neutron_sees(self):
        if not self.ovs:
            path = f"/sys/class/net/tap{PORT.id[:11]}/ifindex"
            return pathlib.Path(path).read_text()
        (uplink,) = self.ovs.carriers(PORT.id)
        return self.ovs.vsctl(
            *("get", "Port", uplink, "_uuid", "tag"),
            *("--", "get", "Interface", uplink, "ofport"),
        )


def configure(line):
    path = pathlib.Path("/etc/xenbridge/xenbridge.conf")
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"[os_vif_xenbridge]\n{line}\n")

# SPDX-License-Identifier: Apache-2.0
"""HVM guests, made by xl or libvirt and driven through their serial ports."""

import ast
import contextlib
import re
import shlex

from os_vif_xenbridge.testing import commands

_XL_CONFIG = """\
name = "{name}"
type = "hvm"
memory = 192
vga = "none"
vnc = 0
hdtype = "ahci"
boot = "c"
xen_platform_pci = {pv_drivers:d}
serial = ["pipe:{console}"]
disk = ["format=raw,vdev=hda,backendtype=qdisk,target={disk}"]
vif = {vifs}
"""

_LIBVIRT_XML = """\
<domain type="xen">
  <name>{name}</name>
  <memory unit="MiB">192</memory>
  <os><type>hvm</type><boot dev="hd"/></os>
  <features><acpi/><apic/><pae/></features>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="raw"/>
      <source file="{disk}"/>
      <target dev="sda"/>
    </disk>
    <serial type="pipe"><source path="{console}"/></serial>
    {interfaces}
  </devices>
</domain>
"""


VIRSH = ("virsh", "--keepalive-interval", 0, "--connect", "xen:///system")


def vif_spec(printed):
    """Return the one NIC in a line of xl configuration."""
    key, _, value = printed.partition(" = ")
    assert key == "vif"
    (spec,) = ast.literal_eval(value)
    return spec


class Guest:
    def __init__(self, dom0, name, pv_drivers=True):
        self.name = name
        self._pv_drivers = pv_drivers
        self._dom0 = dom0
        self._interfaces = {}
        self.disk = f"/srv/{name}.img"
        self.console, self._line = dom0.new_console()
        kind = "pv" if pv_drivers else "emulated"
        dom0.run("cp", f"/srv/guest-{kind}.img", self.disk)

    def close(self):
        self._line.close()

    @property
    def domid(self):
        return int(self._dom0.run("xl", "domid", self.name))

    def xl_config(self, specs):
        return _XL_CONFIG.format(
            name=self.name,
            pv_drivers=self._pv_drivers,
            console=self.console,
            disk=self.disk,
            # The guests' only driver for an emulated card.
            vifs=[f"{spec},model=e1000" for spec in specs],
        )

    def libvirt_xml(self, interfaces):
        return _LIBVIRT_XML.format(
            name=self.name,
            console=self.console,
            disk=self.disk,
            interfaces="\n".join(interfaces),
        )

    def devices(self, index):
        """Name a NIC's PV device and its emulated one."""
        pv = f"vif{self.domid}.{index}"
        return pv, f"{pv}-emu"

    def await_boot(self, nics):
        while not self._line.read().endswith("@@ booted"):
            pass
        for nic in nics:
            self.bring_up(nic)

    def reboot(self, nics):
        self._line.write("reboot -f")
        self.await_boot(nics)

    def run(self, command, check=True):
        self._line.write(command)
        lines = []
        while not (line := self._line.read()).startswith("@@ status"):
            lines.append(line)
        printed = "\n".join(lines)
        if check and line != "@@ status 0":
            raise commands.RigError(f"{self.name}: {command}: {printed}")
        return printed

    def bring_up(self, nic):
        """Wait for a NIC, and configure it as DHCP would."""
        search = f"grep -l {nic.mac} /sys/class/net/*/address"
        path = self.run(f"until {search}; do sleep 1; done")
        name = self._interfaces[nic] = path.split("/")[-2]
        self.run(
            f"echo 0 >/proc/sys/net/ipv6/conf/{name}/accept_dad && "
            # Two NICs may share a network. Neither answers for the other.
            "echo 1 >/proc/sys/net/ipv6/icmp/echo_ignore_multicast && "
            f"echo 1 >/proc/sys/net/ipv4/conf/{name}/arp_ignore && "
            f"ip address add {nic.address}/24 dev {name} && "
            f"ip link set {name} mtu {nic.mtu} up && "
            f"until ip address show {name} | grep -q fe80; do sleep 1; done"
        )

    def driver(self, nic):
        link = f"/sys/class/net/{self._interfaces[nic]}/device/driver/module"
        return self.run(f"basename $(readlink {link})")

    def ping(self, nic, address=None, packet=84):
        """Return how many of three echoes came back.

        :param address: whom to ask, if not the NIC's neighbour.
        :param packet: the size of each IP packet.
        """
        printed = self.probe(
            nic, f"ping -q -c 3 -i 0.1 -W 5 -s {packet - 28}", address
        )
        return int(re.search(r"(\d+) packets received", printed)[1])

    def arp_is_answered(self, nic, address):
        return "reply from" in self.probe(nic, "arping -f -w 3", address)

    def ipv6_neighbours(self, nic):
        """Return the address of all who answer a ping to every node."""
        printed = self.probe(nic, "ping6 -w 4", "ff02::1")
        return set(re.findall(r"bytes from (\S+): ", printed))

    def ping_without_arp(self, nic, address, macs):
        """Send one echo request straight to each of some MAC addresses."""
        name = self._interfaces[nic]
        self.run(
            f"set -e; for mac in {' '.join(macs)}; do "
            f"arp -i {name} -s {address} $mac; "
            f"ping -q -c 1 -W 1 -I {name} {address} | grep '^1 packets tr'; "
            f"done; arp -i {name} -d {address}"
        )

    def probe(self, nic, command, address=None):
        name, address = self._interfaces[nic], address or nic.network.neighbour
        return self.run(
            f"ip neigh flush dev {name} >/dev/null; "
            f"{command} -I {name} {address}",
            check=False,
        )

    @contextlib.contextmanager
    def pinging(self, nic):
        """Ping all the while. The list then holds the echoes' numbers."""
        name, echoes = self._interfaces[nic], []
        log = f"/{name}.pings"
        await_more = (
            f"n=$(wc -l <{log}); "
            f"until [ $(wc -l <{log}) -gt $((n + 3)) ]; do sleep 1; done"
        )
        await_more = f"timeout 120 sh -c {shlex.quote(await_more)}"
        pid = self.run(
            f"ping -i 0.2 -I {name} {nic.network.neighbour} >{log} & echo $!"
        )
        try:
            self.run(await_more)
            yield echoes
            self.run(await_more)
        finally:
            self.run(f"kill {pid}")
        printed = self.run(f"grep -o 'seq=[0-9]*' {log} | cut -c5- | xargs")
        echoes += map(int, printed.split())

    def attach(self, nic, spec):
        """Hot-plug a NIC, and return its index."""
        self._dom0.run("xl", "network-attach", self.name, *spec.split(","))
        self.bring_up(nic)
        listing = self._dom0.run("xl", "network-list", self.name)
        return int(re.search(rf"(?m)^(\d+) .* {nic.mac}", listing)[1])

    def detach(self, nic):
        self._dom0.run("xl", "network-detach", self.name, nic.mac)
        path = f"/sys/class/net/{self._interfaces.pop(nic)}"
        self.run(f"while [ -e {path} ]; do sleep 1; done")


@contextlib.contextmanager
def under_xl(dom0, name, specs, *, pv_drivers):
    """Start a guest. It sees no PV device unless it is to use them."""
    with contextlib.closing(Guest(dom0, name, pv_drivers)) as guest:
        dom0.write(f"/tmp/{name}.cfg", guest.xl_config(specs))
        dom0.run("xl", "create", f"/tmp/{name}.cfg")
        try:
            yield guest
        finally:
            dom0.run("xl", "destroy", name)


@contextlib.contextmanager
def under_libvirt(dom0, name, interfaces):
    with contextlib.closing(Guest(dom0, name)) as guest:
        xml = guest.libvirt_xml(interfaces)
        dom0.run(*VIRSH, "create", "/dev/stdin", stdin=xml.encode())
        try:
            yield guest
        finally:
            dom0.run(*VIRSH, "destroy", name)

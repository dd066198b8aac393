# SPDX-License-Identifier: Apache-2.0
"""libvirt's Xen driver, given the interfaces that this package writes."""

from xml.etree import ElementTree

from os_vif_xenbridge.model import naming
from tests.xen import domains, hosts


def _as_nova_writes(path, nic):
    """The nova suite holds these files to the real driver's output."""
    interface = ElementTree.parse(path).getroot()
    interface.find("mac").set("address", nic.mac)
    interface.find("source").set("bridge", nic.bridge)
    interface.find("target").set("dev", naming.guest_device_name(nic.id))
    interface.find("mtu").set("size", str(nic.mtu))
    return ElementTree.tostring(interface, encoding="unicode")


def test_libvirt_takes_what_nova_and_xenbridge_write(dom0, pytestconfig):
    samples = pytestconfig.rootpath / "tests/nova"
    from_nova = {
        hosts.Nic(hosts.RED): samples / "interface-ovs.xml",
        hosts.Nic(hosts.GREEN, hosts.JUMBO): samples
        / "interface-linuxbridge.xml",
    }
    nics = [*from_nova, hosts.Nic(hosts.BLUE)]
    with dom0.unplugging(*nics):
        interfaces = {nic: dom0.plug(nic, "libvirt") for nic in nics}
        for nic, path in from_nova.items():
            interfaces[nic] = _as_nova_writes(path, nic)
        with domains.under_libvirt(dom0, "nova", interfaces.values()) as guest:
            guest.await_boot(nics)
            assert [guest.ping(nic, packet=nic.mtu) for nic in nics] == [3] * 3
            for nic in nics:
                uplinks = [nic.device("xbu")] if nic.network.vlan else []
                assert dom0.carriers(nic) == uplinks
            assert dom0.check() == []
